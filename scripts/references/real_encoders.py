"""Record what sentence-transformers gives for the test embedders and reranker, in tests/fixtures/real/.

Run with sentence-transformers installed: python scripts/references/real_encoders.py
"""

import torch
from fixture_io import FIXTURES, rounded, write_json
from real_inputs import STORY
from sentence_transformers import CrossEncoder, SentenceTransformer

EMBEDDERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "e5": "intfloat/e5-small-v2",
    "multilingual-minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
}
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "The night train to Vienna leaves from platform 4 at 22:15.",
    "Knead the dough for ten minutes, and let it rise overnight.",
    "  Le CAFÉ près de la gare\touvre à l'aube;\nﬁn de l'été.  ",
    "Ночной поезд в Москву отправляется в десять вечера.",
    "Το νυχτερινό τρένο φεύγει στις δέκα.",
    "يغادر القطار الليلي المحطة في العاشرة مساءً.",
    "रात की ट्रेन दस बजे स्टेशन से निकलती है।",
    "夜行列车晚上十点从北京出发。",
    "夜行列車は午後１０時に東京駅を出発します。",
    "야간 열차는 밤 10시에 출발합니다 🚆",
    'fn main() { println!("{}", 6 * 7); }',
    "x",
    # Longer than any of the models takes.
    STORY[:3000],
]
QUERIES = [
    "When does the night train leave?",
    "Когда отправляется ночной поезд?",
    "夜行列车几点出发？",
    "bread",
]

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, model in EMBEDDERS.items():
        vectors = SentenceTransformer(model).encode(TEXTS, batch_size=1, normalize_embeddings=True).tolist()
        cases = [
            {"text": text, "vector": rounded(vector)} for text, vector in zip(TEXTS, vectors, strict=True)
        ]
        write_json(FIXTURES / "real" / f"{name}.json", {"model": model, "cases": cases})
    reranker = CrossEncoder(RERANKER, activation_fn=torch.nn.Identity())
    logits = [reranker.predict([(query, text) for text in TEXTS], batch_size=1).tolist() for query in QUERIES]
    cases = [{"query": query, "logits": rounded(row)} for query, row in zip(QUERIES, logits, strict=True)]
    write_json(
        FIXTURES / "real" / "cross-encoder.json", {"model": RERANKER, "documents": TEXTS, "cases": cases}
    )
