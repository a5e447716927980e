"""Simulates the degradation that a scanner or a phone camera adds to a page."""

import cv2
import numpy as np

from tools.synth.canvas import Canvas

SCAN_QUALITIES = ("gray", "bitonal", "poor")

_NOISE_TILE_SIZE_PX = 256


def _add_scan_defects(rng: np.random.Generator, gray: np.ndarray, canvas: Canvas) -> None:
    """Darken `gray` in place with uneven lighting, stains and vertical streaks."""
    height, width = gray.shape
    shading = cv2.resize(rng.uniform(0.6, 1, (5, 4)), (70, 100), interpolation=cv2.INTER_CUBIC)
    for _ in range(rng.integers(3)):
        center = rng.integers(0, 70, 2).tolist()
        stain = cv2.circle(np.zeros_like(shading), center, int(rng.integers(2, 10)), (1,), cv2.FILLED)
        shading *= 1 - stain * rng.uniform(0.1, 0.4)
    gray *= cv2.resize(shading.astype(np.float32), (width, height))
    for x in rng.integers(0, width, rng.integers(5)):
        streak_width = max(1, canvas.to_pixels(rng.uniform(0.1, 0.6)))
        gray[:, x : x + streak_width] *= rng.uniform(0.4, 0.9)


def simulate_scan(rng: np.random.Generator, canvas: Canvas, quality: str) -> np.ndarray:
    """Return a grayscale scan of `canvas` in one of `SCAN_QUALITIES`, with no geometric distortion."""
    is_poor = quality == "poor"
    height, width = canvas.ink.shape
    blur_sigma = rng.uniform(0.9, 1.6) if is_poor else rng.uniform(0.5, 1)
    ink = cv2.GaussianBlur(canvas.ink, (0, 0), blur_sigma * canvas.dpi / 300).astype(np.float32)
    background_level = rng.uniform(235, 255)
    contrast = rng.uniform(0.5, 0.85) if is_poor else rng.uniform(0.8, 1)
    gray = background_level * (1 - ink * np.float32(contrast / 255))
    if is_poor:
        _add_scan_defects(rng, gray, canvas)
    noise = rng.standard_normal((_NOISE_TILE_SIZE_PX, _NOISE_TILE_SIZE_PX), np.float32)
    noise *= rng.uniform(2, 6) if is_poor else rng.uniform(0, 2)
    gray += np.tile(noise, (height // _NOISE_TILE_SIZE_PX + 1, width // _NOISE_TILE_SIZE_PX + 1))[:height, :width]
    if quality == "bitonal":
        return (gray > rng.uniform(135, 180)) * np.uint8(255)
    return gray.clip(0, 255).astype(np.uint8)


def scan_to_jpeg(rng: np.random.Generator, ink: np.ndarray) -> bytes:
    """Return a noisy, low-contrast scan of `ink`, encoded as JPEG."""
    gray = rng.uniform(225, 250) - cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.5, 1.1)) * rng.uniform(0.55, 0.85)
    return cv2.imencode(".jpg", (gray + rng.normal(0, 3, ink.shape)).clip(0, 255).astype(np.uint8))[1].tobytes()


def simulate_photo(
    rng: np.random.Generator,
    printed: Canvas,
    handwritten: Canvas,
    digit_height: float,
    pen_width: float,
    hard: bool,
) -> np.ndarray:
    """Return a grayscale photo of print and pencil, with shading, blur, downsampling, noise and JPEG artifacts.

    `digit_height` is in pixels, and `pen_width` is a fraction of it. `hard` lowers the resolution and the contrast.
    """
    size = printed.ink.shape[::-1]

    def sample_smooth_noise(minimum: float, cell_size: float) -> np.ndarray:
        """Return values from `minimum` to 1 that vary over about `cell_size` pixels."""
        grid_shape = int(size[1] / cell_size) + 2, int(size[0] / cell_size) + 2
        return cv2.resize(rng.uniform(minimum, 1, grid_shape).astype(np.float32), size)

    blur = rng.triangular(0.01, 0.025, 0.07)
    pixels_per_digit = rng.uniform(7.5, 18) if hard else rng.uniform(9, 26)
    # Blur spreads a thin stroke, which must then be darker to remain legible.
    stroke_spread = max(1, 2.5 * np.hypot(blur, 0.4 / pixels_per_digit) / pen_width)
    min_opacity = (0.13 if hard else 0.24) * stroke_spread
    pressure = sample_smooth_noise(rng.uniform(0.45, 1), digit_height / 2)
    pressure *= np.float32(min(1, min_opacity + rng.random() ** (2 if hard else 1)))
    ink = np.maximum(printed.ink * np.float32(rng.uniform(0.55, 0.95)), handwritten.ink * pressure * np.float32(0.95))

    lighting = sample_smooth_noise(rng.uniform(0.7, 1), 20 * digit_height) * np.float32(rng.uniform(0.55, 1))
    if rng.random() < 0.3:  # The phone casts a shadow.
        center = rng.integers(0, 40, 2).tolist()
        shadow = cv2.circle(np.ones((40, 40), np.float32), center, 15, (rng.uniform(0.55, 0.9),), cv2.FILLED)
        lighting *= cv2.resize(cv2.blur(shadow, (3, 3)), size)

    gray = cv2.GaussianBlur((255 - ink) * lighting, (0, 0), digit_height * blur)
    scale = min(1, pixels_per_digit / digit_height)
    gray = cv2.resize(gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    gray += rng.standard_normal(gray.shape, np.float32) * np.float32(rng.uniform(0, 3))
    jpeg_quality = int(rng.integers(45, 96))
    _, jpeg = cv2.imencode(".jpg", gray.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])
    return cv2.resize(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), size, interpolation=cv2.INTER_CUBIC)
