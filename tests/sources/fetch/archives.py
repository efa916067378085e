"""Archives in memory, from a mapping of names to contents."""

import io
import struct
import tarfile
import zipfile
from zlib import crc32


def zip_of(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return buffer.getvalue()


def tar_of(files):
    """A content of the form (member type, target) makes a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def rar4_of(files):
    """Stored members with backslashes in their names, as WinRAR 4 writes them."""

    def block(kind, flags, fields=b""):
        header = struct.pack("<BHH", kind, flags, len(fields) + 7) + fields
        return struct.pack("<H", crc32(header) & 0xFFFF) + header

    def member(name, content):
        size = len(content)
        fields = struct.pack(
            "<IIBIIBBHI", size, size, 2, crc32(content), 0x50210000, 29, 0x30, len(name), 0x20
        )
        return block(0x74, 0x8000, fields + name) + content

    members = (member(name.replace("/", "\\").encode(), content) for name, content in files.items())
    return b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6)) + b"".join(members) + block(0x7B, 0x4000)


def rar5_of(files):
    """Stored members, in the format of WinRAR 5 and later."""

    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def block(fields):
        header = number(len(fields)) + fields
        return struct.pack("<I", crc32(header)) + header

    def member(name, content):
        size, checksum = number(len(content)), struct.pack("<I", crc32(content))
        fields = b"\x02\x02" + size + b"\x04" + size + b"\x20" + checksum + b"\0\0" + number(len(name))
        return block(fields + name) + content

    members = (member(name.encode(), content) for name, content in files.items())
    return b"Rar!\x1a\x07\x01\x00" + block(b"\x01\0\0") + b"".join(members) + block(b"\x05\0\0")


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
