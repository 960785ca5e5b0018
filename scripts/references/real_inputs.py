"""The texts and conversations that real_models.py records. Imported by it; not run by itself."""

from fixture_io import Json

TEXTS = [
    "Hello, world!",
    " a leading space and a trailing one ",
    "Room 7 has 42 chairs,  3 tables and   128 cups.",
    "12345678901234567890 is not 3.14159265, 1,000,000 or -6.02e23; x² + ½",
    "one  two   three        four\t\tfive    ",
    "First line.\n\n\nSecond line\r\n  \n\n1. third\n",
    "I'm sure they've said we'll go, but DON'T ask; she’d know it's John's.",
    "Good 👍🏽 family 👨‍👩‍👧 flag 🇳🇿 ❤️",
    "今天下午会下雨。傘を持っていきます。우산을 챙기세요.",
    "Crème brûlée, cafe\u0301, Straße, привет, مرحبا, no\u00a0break",
    'fn main() {\n    let n_items = [1, 22, 333];\n\tprintln!("{:?}", &n_items[..=1]); // ok\n}\n',
    "<|im_start|>user\nHi<|im_end|> <|endoftext|><|im_end",
    "<|start_of_role|>user<|end_of_role|>Hi <tool_call>{}</tool_call><|fim_prefix|> <|end_of_text|>",
]


def say(role: str, content: str) -> Json:
    return {"role": role, "content": content}


def calls(*pairs: tuple[str, str], content: str | None = None) -> Json:
    tool_calls = [
        {"id": f"call_{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(pairs)
    ]
    return {"role": "assistant", "content": content, "tool_calls": tool_calls}


def result(call: int, content: str) -> Json:
    return {"role": "tool", "tool_call_id": f"call_{call}", "content": content}


def chat(*messages: Json, add_generation_prompt: bool = True, **options: object) -> Json:
    return {"messages": list(messages), "add_generation_prompt": add_generation_prompt, **options}


CHATS = [
    chat(say("user", "Why do boats float?")),
    chat(say("system", "Answer in one sentence."), say("user", "What is 12 times 345?")),
    chat(say("user", "Name a fruit."), say("assistant", "A pear."), say("user", "And another?")),
    chat(say("system", "Réponds en français."), say("user", "¿Qué significa 雨? 🌧️")),
    chat(say("user", "\n  Keep my spacing:\n\n    1 < 2 & 'three'  \n")),
    chat(say("user", "Hello."), say("assistant", "Hello! How can I help?"), add_generation_prompt=False),
    chat(
        say("user", "List three colours."),
        say("assistant", "Red, green and"),
        add_generation_prompt=False,
        continue_final_message=True,
    ),
    chat(
        say("system", "Be brief."),
        say("user", "How many legs has a spider?"),
        say("assistant", "The answer is "),
        add_generation_prompt=False,
        continue_final_message=True,
    ),
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": "Today's météo for a town & its coast, if it is < 50 km away.",
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string", "description": "Such as 'Besançon'"},
                    "days": {"type": "integer", "minimum": 1},
                },
                "required": ["town"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "get_time",
            "description": "The local time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]

TOOL_CHATS = [
    chat(say("user", "Will it rain in Nîmes?"), tools=TOOLS),
    chat(
        say("system", "Use the tools."),
        say("user", "Weather in Nîmes, and the time?"),
        calls(("get_weather", '{"town":"N\\u00eemes","days":2}'), ("get_time", "{}")),
        result(0, '{"sky": "clear", "high": "21 °C"}'),
        result(1, "14:05"),
        tools=TOOLS,
    ),
    chat(
        say("user", "What time is it?"),
        calls(("get_time", "{}"), content="Let me look."),
        result(0, "09:30"),
        say("assistant", "It is half past nine."),
        say("user", "Thanks."),
        tools=TOOLS[1:],
    ),
]

# Questions with short answers, so that a minimum length has an ending to ban.
QUESTIONS = [
    f"What is the capital of {country}?"
    for country in [
        "France",
        "Japan",
        "Italy",
        "Egypt",
        "Canada",
        "Spain",
        "Peru",
        "Kenya",
        "Norway",
        "India",
    ]
] + [f"What is {a} + {b}?" for a in (2, 3, 5) for b in (2, 4, 7)]

STORY = """\
The ferry to the island leaves twice a day, once at dawn and once in the late afternoon. In summer it \
carries walkers and their dogs, but in winter the only passengers are the nurse, the teacher and the man \
who brings the post. The crossing takes forty minutes when the sea is calm, and nobody will say how long \
it takes when it is not.

Marta came to the island in October to look after the weather station. The job was simple enough. Every \
three hours she had to read the instruments, write the numbers in a book and send them to the mainland by \
radio. The rest of the time was her own. She had brought a box of novels and a pair of new boots, and she \
expected to wear out neither. The previous keeper had left her a note on the kitchen table, which said \
that the stove smoked in an east wind and that the goat was not to be trusted.

For the first few weeks she saw almost no one. The village lay on the other side of the hill, and the path \
between them was steep and often under water. She learned to bake bread, badly at first and then rather \
well. She learned the names of the birds that sheltered behind the wall. In the evenings she took down the \
old record books, which went back more than ninety years, and read them as if they were letters from a \
relative she had never met.

It was in one of these books that she noticed the pattern. Before every great storm, the keeper of the \
time had made the same small remark in the margin: the well had turned cloudy. The handwriting changed \
from one decade to the next, but the remark did not. None of the keepers seemed to have read what the \
others had written, and none had thought the matter worth reporting. Marta counted the entries and found \
twenty-three of them. Only twice had the storm failed to arrive.

She was not a person who believed in signs, so she looked for a reason. The well was cut into soft rock a \
short distance from the cliff. A storm far out at sea sends long, low waves ahead of it, and these travel \
faster than the wind that made them. If the waves reached a cave beneath the cliff, she thought, they \
might push water through the cracks and stir up the mud at the bottom of the well. It was only a guess, \
but it was a guess that could be tested.

Every morning after that she drew a bucket of water, filled a glass jar and stood it on the window sill in \
front of a page of newspaper. If she could read the small print through the jar, she wrote down a zero. If \
she could read only the headlines, she wrote down a one. Through November and most of December the column \
held nothing but zeros, and she began to feel a little foolish. The goat ate the newspaper twice.

On the ninth of January the sky was blue and the air was so still that she could hear the school bell from \
across the hill. The forecast promised light winds for the rest of the week. She filled the jar as usual, \
set it on the sill and found that she could not see the newspaper at all. She emptied it, washed it and \
tried again. Then she put on her boots and walked down to the harbour, where the fishermen were loading \
their boats for three days at sea.

They listened politely. The youngest of them laughed, and asked whether she also read tea leaves. But his \
grandmother, who was mending a net on the steps, put down her needle and asked Marta to say again exactly \
what colour the water had been. When she had heard the answer, she told the men that they could do as they \
liked, but that the boat with her name on it was staying where it was. One by one, complaining loudly, the \
others found reasons to stay as well.

The wind rose a little after midnight. By morning it had taken the roof off the boat shed and thrown \
seaweed against the windows of the church. Marta crawled out to the instruments every three hours with a \
rope tied around her waist, and wrote down numbers that she had only ever seen in textbooks. The radio \
failed on the second day. On the third day the clouds broke apart, and from the top of the hill she \
counted eleven boats in the harbour, which was all the boats there were.

Nobody thanked her, because that was not the custom of the place. However, a load of dry firewood appeared \
beside her door, and somebody came while she was out and mended the stove. In the spring she wrote a short \
report and sent it to the office on the mainland. The reply arrived six weeks later. It said that her \
observations were of great interest, that there was no column for them on the official form, and that she \
should continue to measure the rain in the usual way.
"""
