"""How the time of ``check`` grows from 2,000 images to 20,000. It may grow 12 times at most.

Run it as ``python -m benchmarks.check_scaling``. Times are the processor's, for the whole command.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import PIL.Image

COMMAND = Path(sys.executable).with_name("mmdet-ext")
SMALL = 2_000
LARGE = 20_000
MOST_GROWTH = 12
FRAMES_PER_CLIP = 4
SIDE = 32
VOC = (
    "<annotation><object><name>cat</name><bndbox><xmin>8</xmin><ymin>8</ymin><xmax>24</xmax>"
    "<ymax>24</ymax></bndbox></object></annotation>"
)


def yolo_files(stems: list[str]) -> dict[str, str]:
    return {"classes.txt": "cat"} | {f"labels/{stem}.txt": "0 .5 .5 .5 .5" for stem in stems}


def listed_voc_files(stems: list[str]) -> dict[str, str]:
    lists = {"train.txt": "\n".join(stems[100:]), "val.txt": "\n".join(stems[:100])}
    return lists | {f"xml/{stem}.xml": VOC for stem in stems}


def coco_files(stems: list[str]) -> dict[str, str]:
    file = dict(images=[], annotations=[], categories=[dict(id=1, name="cat")])
    for img_id, stem in enumerate(stems):
        file["images"].append(dict(id=img_id, file_name=f"{stem}.jpg", width=SIDE, height=SIDE))
        file["annotations"].append(dict(image_id=img_id, category_id=1, bbox=[8, 8, 16, 16]))
    return {"all.json": json.dumps(file)}


def seconds_to_check(label_files: Callable, num_images: int, repeated: bool) -> float:
    """On a folder of clips, whose frames are numbered from 0 in each if ``repeated``."""
    stems = []
    for number in range(num_images):
        clip, frame = divmod(number, FRAMES_PER_CLIP)
        stems.append(f"clip{clip}/{frame if repeated else number}")
    picture = io.BytesIO()
    PIL.Image.new("RGB", (SIDE, SIDE)).save(picture, "JPEG")
    files = {f"images/{stem}.jpg": picture.getvalue() for stem in stems}
    files |= {name: text.encode() for name, text in label_files(stems).items()}
    with tempfile.TemporaryDirectory() as root:
        for name, content in files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        start = _seconds_of_children()
        subprocess.run([COMMAND, "check", root], check=True, stdout=subprocess.DEVNULL)
        return _seconds_of_children() - start


def _seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    cases = [
        ("YOLO, names of their own", yolo_files, False),
        ("YOLO, repeated names", yolo_files, True),
        ("VOC with lists, repeated names", listed_voc_files, True),
        ("COCO, repeated names", coco_files, True),
    ]
    growths = []
    for name, label_files, repeated in cases:
        small = seconds_to_check(label_files, SMALL, repeated)
        large = seconds_to_check(label_files, LARGE, repeated)
        growths.append(large / small)
        print(f"{name}: {small:.2f} s and {large:.2f} s, {growths[-1]:.1f} times", flush=True)
    if max(growths) > MOST_GROWTH:
        sys.exit(f"The time grew more than {MOST_GROWTH} times.")


if __name__ == "__main__":
    main()
