import pytest

from pollensynth.errors import UserError
from pollensynth.formats.table import read_tables
from tests.formats.files import BOXES, PHOTOS, TABLE, boxes_of, write

HEADER = "file,xmin,ymin,xmax,ymax,label\n"


def table(row):
    return "\n".join(
        row.format(
            file=file,
            label=label,
            x=x,
            y=y,
            x2=x2,
            y2=y2,
            w=x2 - x,
            h=y2 - y,
            cx=(x + x2) / 2,
            cy=(y + y2) / 2,
        )
        for file, entries in BOXES.items()
        for label, (x, y, x2, y2) in entries
    )


def read(root, content):
    return read_tables(write(root, PHOTOS | {"boxes.csv": content}) / "boxes.csv")


SAME_BOXES = {
    "header": HEADER + TABLE,
    "bare corners": TABLE,
    "bare sizes": table("{file},{x},{y},{w},{h},{label}"),
    "bare Cretan": table("{label},{x},{y},{w},{h},{file},200,100"),
    "tabs": (HEADER + TABLE).replace(",", "\t"),
    "decimal commas": "Image;X (px);Y (px);Width;Height;Species\n"
    + table("{file};{x},0;{y},0;{w},0;{h},0;{label}"),
    "bare decimal commas": table("{file};{x},0;{y},0;{x2},0;{y2},0;{label}"),
    "BOM and CRLF": "\ufeff" + (HEADER + TABLE).replace("\n", "\r\n"),
    "title and blanks": f"Survey, May 2024,,,,\n\n{HEADER},,,,,\n{TABLE}\n\nTotal,3\n",
    "units and totals": f"{HEADER},px,px,px,px,\n{TABLE}\nTotal,270,80,380,200,",
    "bare with title": f"Survey of May\n\n{TABLE}",
    "two pasted together": HEADER + TABLE.replace("\nb.jpg", f"\n{HEADER}b.jpg"),
    "TensorFlow": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    + table("{file},200,100,{label},{x},{y},{x2},{y2}"),
    "corners and sizes": "file,x1,y1,x2,y2,w,h,class\n" + table("{file},{x},{y},{x2},{y2},{w},{h},{label}"),
    "corners from 0": "file,x0,y0,x1,y1,class\n" + TABLE,
    "centres": "file,x_center,y_center,w,h,class\n" + table("{file},{cx},{cy},{w},{h},{label}"),
    "Windows paths": HEADER + table('"D:\\scans, 2024\\{file}", {x}, {y}, {x2}, {y2}, {label}'),
    "no extensions": (HEADER + TABLE).replace(".jpg", ""),
    "upper case": HEADER + TABLE.replace(".jpg", ".JPG"),
}


@pytest.mark.parametrize("content", SAME_BOXES.values(), ids=SAME_BOXES)
def test_tables_as_people_save_them(tmp_path, content):
    assert boxes_of(read(tmp_path, content)) == BOXES


def test_a_name_with_no_box_is_a_negative(tmp_path):
    assert boxes_of(read(tmp_path, f"{HEADER}a.jpg,,,,,")) == {"a.jpg": []}


def test_a_table_in_each_folder_finds_its_own_images(tmp_path):
    files = {f"Images/{taxon}/a.jpg": None for taxon in "pq"} | {"class_map.csv": "p,0\nq,1"}
    files |= {f"Annotations/{taxon}/labels.csv": f"{HEADER}a.jpg,5,5,9,9,{taxon}" for taxon in "pq"}
    annotations = read_tables(write(tmp_path, files))
    assert [(image.path.parent.name, image.regions[0].label) for image in annotations.images] == [
        ("p", "p"),
        ("q", "q"),
    ]
    assert not annotations.skipped


def test_two_tables_that_disagree_leave_the_image_out(tmp_path):
    write(tmp_path, PHOTOS | {"old.csv": HEADER + TABLE, "new.csv": HEADER + TABLE.replace("130", "140")})
    annotations = read_tables(tmp_path)
    assert boxes_of(annotations) == {"a.jpg": BOXES["a.jpg"]}
    assert "new.csv and old.csv annotate it differently" in annotations.skipped[0].reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.jpg,10,10,40,40,birch", "cannot tell whether"),
        ("Bild,links,rechts,oben,unten,Art\n" + TABLE, "Put a header row first"),
        ("file,x (µm),y (µm),w (µm),h (µm),label\n" + TABLE, "Put a header row first"),
        (HEADER + TABLE.replace("150", "n/a"), "line 3: .*'n/a' is not a number"),
        (HEADER + TABLE.replace("alder", ""), "line 3: .*label is blank"),
        (HEADER + TABLE.replace("\na.jpg", "\n"), "line 3: no image is named"),
        (HEADER + TABLE.replace("150", "150,5"), "line 3: more cells"),
        (HEADER + TABLE.replace("150", '"1,150"'), "line 3: '1,150' may have a thousands separator"),
        (HEADER + TABLE.replace("alder", '"alder'), "line 3: .*quote"),
        (TABLE.replace("150", "150,5"), "line 2: more cells"),
        (HEADER + TABLE.replace("150", '"1.150,5"'), "line 3: .*thousands separator"),
        (HEADER + "a.jpg,0.1,0.1,0.4,0.4,birch", "fractions"),
        ((HEADER + TABLE).encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=f"boxes.csv.*{cause}"):
        read(tmp_path, content)
