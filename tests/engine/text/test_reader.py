import os

import pytest
from xopen import xopen

from foreword.engine.text import byte_lines, reader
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


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_wide_encoding_is_named_with_advice_that_fits(tmp_path, encoding):
    (path := tmp_path / "wide").write_text(TEXT, encoding)
    with pytest.raises(InputError, match=f"is in {encoding.upper()}: .*--encoding {encoding}"):
        Source(str(path)).check()
    with pytest.raises(InputError, match=f"is in {encoding.upper()}: .*iconv"):
        next(byte_lines.byte_blocks(str(path), int))


@pytest.mark.parametrize("block", [3, 4, 7])
@pytest.mark.parametrize("end", [b"", b"\n"])
def test_lines_of_bytes_keep_their_numbers_past_overlong_ones(tmp_path, monkeypatch, block, end):
    monkeypatch.setattr(byte_lines, "BLOCK", block)
    monkeypatch.setattr(byte_lines, "LONGEST", 8)
    data = b"\xef\xbb\xbfa\r\n" + b"x" * 9 + b"\n\n12345678\nb\n" + b"y" * 30 + end
    (path := tmp_path / "lines").write_bytes(data)
    steps, found = [], []
    for first, lines in byte_lines.byte_blocks(str(path), steps.append):
        found += enumerate(lines.split(b"\n")[:-1] or [None], first)
    assert found == [*enumerate([b"a", None, b"", b"12345678", b"b", None], 1)]
    assert sum(steps) == len(data)


def test_lines_of_a_pipe_come_before_it_is_closed():
    reading, writing = os.pipe()
    os.write(writing, b"first\nsec")
    blocks = byte_lines.byte_blocks(f"/dev/fd/{reading}", int)
    assert next(blocks) == (1, b"first\n")
    os.close(writing)
    assert [*blocks] == [(2, b"sec\n")]
    os.close(reading)


def test_a_pipe_is_unpacked(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, pack(tmp_path, "zst", TEXT))
    os.close(writing)
    assert "".join(Source(f"/dev/fd/{reading}")) == TEXT
    os.close(reading)
