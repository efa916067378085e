import openpyxl
import pytest

from pollensynth.counting.tables import GRAIN_COLUMNS
from pollensynth.errors import UserError
from pollensynth.formats.table import read_tables
from pollensynth.spreadsheets import write_table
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
    "four corners": "file,label,x1,y1,x2,y2,x3,y3,x4,y4\n"
    + table("{file},{label},{x},{cy},{cx},{y},{x2},{cy},{cx},{y2}"),
    "four corners from 0": "file,label,x0,y0,x1,y1,x2,y2,x3,y3\n"
    + table("{file},{label},{x},{y},{x2},{y},{x2},{y2},{x},{y2}"),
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
    "ImageJ's bounds": " ,Image,Class,Area,X,Y,BX,BY,Width,Height\n"
    + table("1,{file},{label},9,{cx},{cy},{x},{y},{w},{h}"),
    "ImageJ's centroid": " ,Image,Class,Area,X,Y,Width,Height\n"
    + table("1,{file},{label},9,{cx},{cy},{w},{h}"),
    "ImageJ's titles": "Label,Mean,X,Y,Width,Height,Taxon\n"
    + table("{file}:0025-0040,9,{cx},{cy},{w},{h},{label}"),
    "pandas with an area": ",file,x,y,w,h,Area,By,label\n" + table("1,{file},{x},{y},{w},{h},9,AB,{label}"),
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
        ("Image,Class,Area,X,Y,Width,Height\na.jpg,birch,9,40,25,40,30", "may be each grain's centre"),
        (
            "image,x,y,width_px,height_px,class,confidence\na.jpg,40,25,40,30,birch,1",
            "may be each grain's centre",
        ),
        (
            "file,x,y,w,h,label\na.jpg,180,50,40,30,birch\na.jpg,50,85,40,30,birch",
            "only if x and y are their centres",
        ),
        ("a.jpg,180,50,30,30,birch\na.jpg,50,85,20,20,birch", "only if x and y are their centres"),
        ("Image,Class,BX,BY,Width,Height\na.jpg,birch,5.25,2.5,10.25,7.5", "in µm or another unit"),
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


def test_a_counts_own_table_has_centres_and_a_folder_for_each_sample(tmp_path):
    cells = {"image": "a.jpg", "x": 40, "y": 25, "width_px": 40, "height_px": 30, "class": "birch"}
    rows = [[(cells | {"sample": sample}).get(name, 1) for name in GRAIN_COLUMNS] for sample in "pq"]
    write_table(write(tmp_path, {"p/a.jpg": None, "q/a.jpg": None}) / "grains.csv", GRAIN_COLUMNS, rows)
    found = [(image.path.parent.name, image.regions[0].box_xyxy) for image in read_tables(tmp_path).images]
    assert found == [("p", (20, 10, 60, 40)), ("q", (20, 10, 60, 40))]


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_workbook_with_a_sheet_for_each_photo(tmp_path):
    top = [["Survey of May"], [], [None, *HEADER.strip().split(",")]]
    sheets = {name: top + [[None, name, *box, label] for label, box in BOXES[name]] for name in BOXES}
    others = {"notes": [["Counted in May"]], "old": [*top, [None, "a.jpg", 1, 1, 9, 9, "birch"]]}
    workbook(write(tmp_path, PHOTOS) / "boxes.xlsx", sheets | others)
    found = read_tables(tmp_path)
    assert (boxes_of(found), found.skipped) == (BOXES, [])


def test_a_workbooks_numbers_are_not_in_doubt_and_its_faults_have_a_place(tmp_path):
    path, header = write(tmp_path, PHOTOS) / "boxes.xlsx", HEADER.strip().split(",")
    workbook(path, {"May": [header, ["a.jpg", 20.125, 10, 60, 40, 7]]})
    (region,) = read_tables(path).images[0].regions
    assert (region.label, region.box_xyxy) == ("7", (20.125, 10, 60, 40))
    workbook(path, {"May": [[], header, ["a.jpg", "?", 10, 60, 40, "birch"]]})
    with pytest.raises(UserError, match=r"boxes.xlsx, sheet May, line 3: .*not a number"):
        read_tables(path)


def test_a_damaged_workbook_is_named_and_stops_no_other_table(tmp_path):
    found = read_tables(write(tmp_path, PHOTOS | {"boxes.csv": HEADER + TABLE, "costs.xlsx": "PK"}))
    assert boxes_of(found) == BOXES
    assert "cannot be opened" in found.skipped[0].reason
