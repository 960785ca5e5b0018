"""Write good and bad prompt_embeds files with torch.save into tests/fixtures/embeds/.

Run with torch installed: python scripts/references/embeds.py
"""

import io
import pickletools
import shutil
import zipfile
from typing import Any

import torch
from fixture_io import FIXTURES, Json, write_json

FOLDER = FIXTURES / "embeds"
TOKENS = 3
HIDDEN = 8


def ramp(*shape: int) -> Any:
    """Distinct multiples of a quarter, which every float type holds exactly."""
    return (torch.arange(torch.Size(shape).numel()).reshape(shape) - 10) / 4


def with_last(value: float) -> Any:
    tensor = ramp(TOKENS, HIDDEN)
    tensor[-1, -1] = value
    return tensor


def to_bytes(value: Any, **options: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def legacy(tensor: Any) -> bytes:
    """The old format names its storage by memory address; zero that, so that reruns give the same bytes."""
    data = to_bytes(tensor, _use_new_zipfile_serialization=False)
    stream = io.BytesIO(data)
    *_, storage_keys = (list(pickletools.genops(stream)) for _ in range(5))
    (key,) = (arg.encode() for _, arg, _ in storage_keys if isinstance(arg, str))
    data = data.replace(key, b"0" * len(key))
    assert torch.equal(torch.load(io.BytesIO(data)), tensor)
    return data


def deflated(data: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def values(tensor: Any) -> Json:
    assert torch.equal(tensor.bfloat16().double(), tensor.double())
    return {"shape": list(tensor.shape[-2:]), "values": tensor.flatten().tolist()}


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    base = ramp(TOKENS, HIDDEN)
    expected: Json = {}

    def save(name: str, value: Any, error: str | None = None, **options: Any) -> None:
        torch.save(value, FOLDER / name, **options)
        expected[name] = {"error": error} if error else values(value)

    def write(name: str, data: bytes, error: str | None = None) -> None:
        (FOLDER / name).write_bytes(data)
        expected[name] = {"error": error} if error else values(base)

    save("f32.pt", base)
    save("f16.pt", base.half())
    save("bf16.pt", base.bfloat16())
    save("f64.pt", base.double())
    save("batch-of-one.pt", base[None])
    save("transposed.pt", ramp(HIDDEN, TOKENS).T)
    save("offset.pt", ramp(TOKENS + 2, HIDDEN + 2)[1:-1, 1:-1])
    save("expanded.pt", ramp(1, HIDDEN).expand(TOKENS, HIDDEN))
    save("requires-grad.pt", base.clone().requires_grad_())
    save("protocol-4.pt", base, pickle_protocol=4)
    write("buffer.pt", to_bytes(base))

    save("int64.pt", base.long(), "not a float type")
    save("sparse.pt", base.to_sparse(), "sparse")
    save("nan.pt", with_last(float("nan")), "not finite")
    save("infinity.pt", with_last(float("inf")), "not finite")
    save("one-dimension.pt", base[0].clone(), "wrong shape")
    save("batch-of-two.pt", ramp(2, TOKENS, HIDDEN), "wrong shape")
    save("dict.pt", {"first": base, "second": -base}, "not a tensor")
    write("legacy.pt", legacy(base), "not a zip file")
    write("deflated.pt", deflated(to_bytes(base)), "compressed")
    write_json(FOLDER / "expected.json", expected)


if __name__ == "__main__":
    main()
