"""Manifests, clean and as people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lqar.data import load_clips
from lqar.errors import DataError
from lqar.types import Clip, Span

CLEAN = """path,label,group,fold,split,start,end,camera
walk/a.mp4,walk,Zoë,1,train,0.5,90.25,north gate
run/b.mp4,run fast,Bob,2,test,,,yard
"""


def load(folder, text, name="clips.csv"):
    (folder / name).write_bytes(text.encode())
    return load_clips(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("90.25", "90,250"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("0.5", '"0,5"'),
        CLEAN.replace("path,label", ' PATH ,"Label"').replace("camera", "Camera"),
        CLEAN.replace("\n", "\n\n,,,,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        'The "gate study, May\n\n' + CLEAN,
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        CLEAN + CLEAN.splitlines()[0],
        CLEAN.replace("/", "\\"),
        CLEAN.replace("walk/", "./walk/"),
        CLEAN.replace(",1,", ",1.0,").replace(",2,", ",02,"),
        CLEAN.replace("train", "Train").replace("test", "TEST"),
        CLEAN.replace("run fast", "run\xa0 fast\xa0").replace("ë", "e\u0308"),
        CLEAN.replace("90.25", "1:30.25").replace("0.5", "0:00:00.5"),
        CLEAN.replace("0.5", "5E-01"),
    ],
)
def test_every_form_reads_alike(tmp_path, text):
    first = ("walk/a.mp4@0.5-90.25s", tmp_path / "walk/a.mp4", Span(0.5, 90.25), "walk", "Zoë")
    second = ("run/b.mp4", tmp_path / "run/b.mp4", None, "run fast", "Bob")
    assert load(tmp_path, text) == [
        Clip(*first, "1", "train", {"camera": "north gate"}),
        Clip(*second, "2", "test", {"camera": "yard"}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line has a 'path' column"),
        ("file,label\na.mp4,x", "no header line has a 'path' column"),
        ("path,label\n", "no rows"),
        ("path,label,Label\na.mp4,x,y", "line 1: two columns are named 'label'"),
        ("path,label\na.mp4", "line 2: the header has 2 cells but this row has 1"),
        ("Title\npath,label\n\na,b.mp4,x", "line 4: the header has 2 cells but this row has 3"),
        ("path,,label\na.mp4,x,y", "line 2: 'x' is in a column with no name"),
        ('path,label\na.mp4,"x\nb.mp4,y', "line 2: .*quotation marks"),
        ("path,label\n,x", "line 2: the path is empty"),
        ("path,end\na.mp4,1\nTotal,1", "line 3: .*row of totals"),
        ("path,label\na.mp4,Walk\nb.mp4,walk", "line 3: the label 'walk' is spelt 'Walk' .*line 2"),
        ("path,group\na.mp4,1\nb.mp4,1.0", "line 3: the group '1.0' is spelt '1'"),
        ("path,split\na.mp4,val", "line 2: split 'val' must be train or test"),
        ("path\na.mp4\nb/../a.mp4", "line 3: .*same video and span as .*line 2"),
        ("path,start,end\na.mp4,0,60\na.mp4,,1:00", "line 3: .*same video and span"),
        ("path,id\na.mp4,x\nb.mp4,x", "line 3: 'x' has the same id"),
        ("path,start,end\na.mp4,2,2", "line 2: end '2' must be after the start, 2"),
        ("path,start\na.mp4,-1", "line 2: start '-1' is not a time"),
        ("path,start\na.mp4,nan", "line 2: start 'nan' is not a time"),
        ("path,start\na.mp4,1:75", "line 2: start '1:75' is not a time"),
        ('path,start\na.mp4,"1,234"', "line 2: start '1,234' is ambiguous; write 1.234 or 1234"),
        ("path,end_frame\na.mp4,1.000", "line 2: end_frame '1.000' is not a frame number"),
        ("path,start,end_frame\na.mp4,1,50", "line 2: the span is in both seconds and frames"),
    ],
)
def test_a_doubtful_manifest_is_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(DataError, match=message) as caught:
        load(tmp_path, text)
    assert str(caught.value).startswith(str(tmp_path / "clips.csv"))


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_other_encodings_are_refused(tmp_path, encoding, line):
    (tmp_path / "clips.csv").write_text(CLEAN, encoding)
    with pytest.raises(DataError, match=f"line {line}: not UTF-8"):
        load_clips(tmp_path / "clips.csv")


def test_labels_stay_as_typed(tmp_path):
    clips = load(tmp_path, "path\tlabel\na\tNA\nb\t01\nc\t1\nd\tNone\ne\t\n", "clips.TSV")
    assert [clip.label for clip in clips] == ["NA", "01", "1", "None", None]


def test_spans_in_frames_and_given_ids(tmp_path):
    text = "path,id,Start Frame,end-frame\na.mp4,,0,95.0\na.mp4,,95,\na.mp4,007,0,\n"
    assert [(clip.id, clip.span) for clip in load(tmp_path, text)] == [
        ("a.mp4@0-95f", Span(0, 95, "frames")),
        ("a.mp4@95f-", Span(95, None, "frames")),
        ("007", None),
    ]


def test_paths_start_from_the_manifest(tmp_path, monkeypatch):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/a.txt").write_text(f"path\nb.mp4\n{tmp_path / 'c.mp4'}\n")
    monkeypatch.chdir(tmp_path)
    paths = [clip.path for clip in load_clips("lists/a.txt")]
    assert paths == [tmp_path / "lists/b.mp4", tmp_path / "c.mp4"]


@given(
    notes=st.lists(st.text("aé,;\t|\"'\n", min_size=1).map("<{}>".format), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, notes, delimiter, quoting):
    text = io.StringIO()
    rows = [("note", "path"), *((note, f"{n}.mp4") for n, note in enumerate(notes))]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    clips = load(tmp_path_factory.mktemp("csv"), text.getvalue())
    assert [clip.tags["note"] for clip in clips] == notes


@pytest.mark.parametrize(
    ("name", "clips", "labels", "folds"),
    [("weizmann_6fps", 93, 10, {None}), ("cctv_fights", 300, 2, set("12345"))],
)
def test_shared_manifests_agree_with_their_folders(shared, name, clips, labels, folds):
    listed = load_clips(shared / "data" / name / "clips.csv")
    assert (len(listed), len({clip.label for clip in listed})) == (clips, labels)
    assert {clip.fold for clip in listed} == folds
    found = load_clips(shared / "data" / name)
    assert {(clip.id, clip.path) for clip in listed} == {(clip.id, clip.path) for clip in found}
