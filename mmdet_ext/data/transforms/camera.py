"""What a worse camera does to an image: blur, haze and noise."""

import cv2
import numpy as np

BLUR = (0.4, 1.0)  # the Gaussian's deviation, in pixels
HAZE = (0.0, 0.5)  # the share of an even gray in the blend
HAZE_LEVEL = (64, 224)  # that gray, of 255
NOISE = (0.0, 12.0)  # the deviation, of 255
GRAIN = (1.0, 2.0)  # the size of the noise's grains, in pixels


def degraded(img: np.ndarray, prob: float) -> np.ndarray:
    """An image (H, W, 3) of uint8, with each of the three flaws by a chance of ``prob``."""
    for add_flaw in (blurred, hazy, noisy):  # in the order in which they happen to light
        if np.random.random() < prob:
            img = add_flaw(img)
    return img


def blurred(img: np.ndarray) -> np.ndarray:
    """Slightly out of focus."""
    return cv2.GaussianBlur(img, ksize=(0, 0), sigmaX=np.random.uniform(*BLUR))


def hazy(img: np.ndarray) -> np.ndarray:
    """With less contrast, so that black is no longer black."""
    share = np.random.uniform(*HAZE)
    return cv2.convertScaleAbs(img, alpha=1 - share, beta=share * np.random.uniform(*HAZE_LEVEL))


def noisy(img: np.ndarray) -> np.ndarray:
    """With Gaussian noise that is gray or colored, and fine or coarse."""
    height, width = img.shape[:2]
    grain = np.random.uniform(*GRAIN)
    channels = np.random.choice([1, 3])
    shape = (int(height / grain) + 1, int(width / grain) + 1, channels)
    grains = np.random.normal(0, np.random.uniform(*NOISE), shape).astype(np.float32)
    noise = cv2.resize(grains, (width, height), interpolation=cv2.INTER_NEAREST)
    pixels = img + noise.reshape(height, width, channels)
    return pixels.round().clip(0, 255).astype(np.uint8)
