"""Contact sheets: titled grids of thumbnails, as JPEG files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw

from pollensynth.charts import font_of
from pollensynth.dataset.thumbnails import Thumbnail

WIDTH, MAX_HEIGHT, GAP, LINE = 1600, 2400, 8, 18


def write_sheets(folder: Path, stem: str, groups: Mapping[str, list[Thumbnail]], side: int) -> list[str]:
    """Each group starts a row under its title. Returns the files' names: stem-01.jpg and so on."""
    columns = (WIDTH - GAP) // (side + GAP)
    rows = [
        _row(title, thumbnails[start : start + columns], side)
        for title, thumbnails in groups.items()
        for start in range(0, max(len(thumbnails), 1), columns)
    ]
    per_page = MAX_HEIGHT // rows[0].height if rows else 1
    names = []
    for number, start in enumerate(range(0, len(rows), per_page), 1):
        page = rows[start : start + per_page]
        sheet = Image.new("RGB", (WIDTH, sum(row.height for row in page)))
        for index, row in enumerate(page):
            sheet.paste(row, (0, index * row.height))
        names.append(f"{stem}-{number:02}.jpg")
        sheet.save(folder / names[-1], quality=92, subsampling=0, comment=_signature(names[-1]))
    return names


def own_sheets(folder: Path) -> set[Path]:
    """Those that `write_sheets` wrote. One that the user renamed is theirs."""
    sheets = set()
    for path in folder.glob("*.jpg"):
        with suppress(OSError), Image.open(path) as image:
            if image.info.get("comment") == _signature(path.name):
                sheets.add(path)
    return sheets


def _signature(name: str) -> bytes:
    return f"pollensynth preview {name}".encode(errors="replace")


def _row(title: str, thumbnails: list[Thumbnail], side: int) -> Image.Image:
    row = Image.new("RGB", (WIDTH, side + 2 * LINE + 2 * GAP), "white")
    draw = ImageDraw.Draw(row)
    draw.text((GAP, GAP), title, "black", font_of("DejaVuSans-Bold", 14))
    font, top = font_of("DejaVuSans", 11), GAP + LINE + 2
    for column, thumbnail in enumerate(thumbnails):
        left, caption = GAP + column * (side + GAP), thumbnail.caption
        row.paste(Image.fromarray(thumbnail.pixels), (left, top))
        while font.getlength(caption) > side:
            caption = f"…{caption[2:]}"  # file names differ at their ends
        draw.text((left, top + side + 2), caption, "black", font)
    return row
