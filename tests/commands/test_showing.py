from pathlib import Path

from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo


def test_a_picture_that_the_user_has_drawn_on_is_kept_though_its_tags_survive(cli):
    command = ("compare", "--epsilon", "1/4", "--delta", "1/2", "--level", 2)
    assert cli(*command)[0] == 0
    file, tags = Path("figures/episode.png"), PngInfo()
    with Image.open(file) as image:
        for key, text in image.text.items():
            tags.add_text(key, text)
        ImageDraw.Draw(image).line([0, 0, 50, 50], "red")
        image.save(file, pnginfo=tags)
    edited = file.read_bytes()
    status, _, err = cli(*command)
    assert status == 2 and "episode.png is in the way" in err and file.read_bytes() == edited
