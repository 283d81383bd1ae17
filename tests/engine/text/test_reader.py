import os

import pytest
from xopen import xopen

from foreword.engine.text import reader
from foreword.engine.text.reader import Source
from foreword.protocol.errors import InputError

TEXT = "naïve 中\ufeff\n\nlone\rreturn\n"


@pytest.fixture(params=[1, 2, 1 << 16])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK", request.param)

    def read(data, name="text.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(data)
        return "".join(Source(str(tmp_path / name), encoding))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "gb18030"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("saved", [TEXT, TEXT[:-1], TEXT.replace("\n", "\r\n")])
def test_files_as_people_save_them(read, encoding, bom, saved):
    assert read((bom + saved).encode(encoding), encoding=encoding) == TEXT


def test_only_one_return_belongs_to_a_line_end(read):
    assert read(b"a\r\r\nb\r") == "a\r\nb\r\n"


def pack(folder, suffix, text):
    with xopen(path := folder / f"packed.{suffix}", "wb", threads=0) as file:
        file.write(text.encode())
    return path.read_bytes()


@pytest.mark.parametrize("suffix", ["gz", "xz", "bz2", "zst"])
def test_compressed_files(read, suffix, tmp_path):
    packed = pack(tmp_path, suffix, TEXT)
    for name in f"a.{suffix}", f"a.{suffix.upper()}", "a":
        assert read(packed + packed, name) == TEXT * 2
    for damaged in packed[:-9], packed[:4] + b"\xff" * 40, b"only plain text here":
        with pytest.raises(InputError, match=rf"a\.{suffix}: cannot be unpacked"):
            read(damaged, f"a.{suffix}")


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_named(read, data):
    with pytest.raises(InputError, match=r"text\.txt: .*empty"):
        read(data)


@pytest.mark.parametrize("tail", [b"\xe9 x\n", b"\xe4\xb8"])
def test_bad_bytes_are_placed(read, tail):
    with pytest.raises(InputError, match=r"text\.txt: line 3, byte 9: not valid UTF-8.*--encoding"):
        read("é\n\nabcd".encode() + tail)


def test_a_pipe_is_unpacked(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, pack(tmp_path, "zst", TEXT))
    os.close(writing)
    assert "".join(Source(f"/dev/fd/{reading}")) == TEXT
    os.close(reading)
