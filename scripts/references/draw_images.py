"""Draw the test images, in tests/fixtures/images/.

Run with pillow installed: python scripts/references/draw_images.py
"""

from fixture_io import FIXTURES
from PIL import ExifTags, Image, ImageDraw, ImageFont

IMAGES = FIXTURES / "images"
TURN_CLOCKWISE = 6


def house() -> Image.Image:
    image = Image.new("RGB", (320, 240), "skyblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 180, 320, 240), "forestgreen")
    draw.ellipse((255, 15, 305, 65), "gold")
    draw.rectangle((60, 110, 180, 200), "wheat", "black")
    draw.polygon([(45, 110), (120, 50), (195, 110)], "firebrick", "black")
    draw.rectangle((108, 150, 132, 200), "saddlebrown", "black")
    for left in (72, 144):
        draw.rectangle((left, 128, left + 24, 152), "lightcyan", "black")
        draw.line((left + 12, 128, left + 12, 152), "black")
        draw.line((left, 140, left + 24, 140), "black")
    draw.rectangle((238, 150, 252, 200), "saddlebrown")
    draw.ellipse((212, 95, 278, 162), "darkgreen")
    return image


def stop_sign() -> Image.Image:
    image = Image.new("RGB", (181, 263), "lightblue")
    draw = ImageDraw.Draw(image)
    draw.rectangle((85, 150, 95, 263), "gray")
    draw.regular_polygon((90, 90, 82), 8, fill="white")
    draw.regular_polygon((90, 90, 76), 8, fill="red")
    draw.text((90, 90), "STOP", "white", ImageFont.load_default(46), anchor="mm", stroke_width=1)
    return image


def banner() -> Image.Image:
    image = Image.new("RGB", (700, 150), "navy")
    ImageDraw.Draw(image).text((350, 75), "Fresh bread daily", "yellow", ImageFont.load_default(72), "mm")
    return image


def main() -> None:
    IMAGES.mkdir(parents=True, exist_ok=True)
    house().save(IMAGES / "house.png", optimize=True)
    banner().save(IMAGES / "banner.webp", quality=80)
    # As a camera stores it: on its side, with a tag that says so.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = TURN_CLOCKWISE
    stop_sign().transpose(Image.Transpose.ROTATE_90).save(IMAGES / "stop.jpg", quality=85, exif=exif)


if __name__ == "__main__":
    main()
