"""Named ways to encode one frame."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.pixels.encoders.base import RLELosslessEncoder

from support.drawing import Rgb

JPEG_XL_LOSSLESS = "1.2.840.10008.1.2.4.110"
JPEG_XL_RECOMPRESSED = "1.2.840.10008.1.2.4.111"
JPEG_XL = "1.2.840.10008.1.2.4.112"
JFIF, ADOBE, FRAME_HEADER, SCAN_HEADER = 0xE0, 0xEE, 0xC0, 0xDA


@dataclass(frozen=True)
class Codec:
    transfer_syntax: str
    photometric: str
    encode: Callable[[Rgb], bytes]
    lossy_method: str | None = None
    planar: bool = False

    @property
    def is_native(self) -> bool:
        return self.transfer_syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


def ycbcr(rgb: Rgb) -> Rgb:
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def jpeg(rgb: Rgb, subsampling: str = "4:2:2", **options: object) -> bytes:
    """YCbCr with a JFIF marker or, given `keep_rgb`, RGB with an Adobe marker and ids R, G, B."""
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=95, subsampling=subsampling, **options)
    return file.getvalue()


def rewrite_jpeg(
    stream: bytes, drop: tuple[int, ...] = (), ids: bytes | None = None, adobe: int | None = None
) -> bytes:
    """Changes a JPEG's hints on colour: markers, component ids, an Adobe transform flag."""
    head, position = bytearray(stream[:2]), 2
    if adobe is not None:
        head += b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([adobe])
    while True:
        marker = stream[position + 1]
        end = position + 2 + int.from_bytes(stream[position + 2 : position + 4])
        segment, position = bytearray(stream[position:end]), end
        if ids and marker == FRAME_HEADER:
            segment[10:19:3] = ids
        if ids and marker == SCAN_HEADER:
            segment[5:11:2] = ids
        if marker not in drop:
            head += segment
        if marker == SCAN_HEADER:
            return bytes(head) + stream[position:]


def jpeg_2000(rgb: Rgb, transform: bool = True, reversible: bool = True) -> bytes:
    level = None if reversible else 50
    return bytes(
        imagecodecs.jpeg2k_encode(
            rgb, level, codecformat="J2K", mct=transform, reversible=reversible, numthreads=1
        )
    )


def htj2k(rgb: Rgb, reversible: bool = True) -> bytes:
    return bytes(imagecodecs.htj2k_encode(rgb, rgb=True, reversible=reversible))


def jpeg_xl(rgb: Rgb, lossless: bool = True) -> bytes:
    distance = None if lossless else 0.3
    return bytes(imagecodecs.jpegxl_encode(rgb, lossless=lossless, distance=distance, effort=2))


def rle(rgb: Rgb) -> bytes:
    return RLELosslessEncoder.encode(
        rgb.tobytes(),
        encoding_plugin="pydicom",
        rows=rgb.shape[0],
        columns=rgb.shape[1],
        number_of_frames=1,
        samples_per_pixel=3,
        planar_configuration=0,
        bits_allocated=8,
        bits_stored=8,
        pixel_representation=0,
        photometric_interpretation="RGB",
    )


def jpeg_codec(photometric: str, encode: Callable[[Rgb], bytes]) -> Codec:
    return Codec(uid.JPEGBaseline8Bit, photometric, encode, "ISO_10918_1")


CODECS = {
    "jpeg": jpeg_codec("YBR_FULL_422", jpeg),
    "jpeg-420": jpeg_codec("YBR_FULL_422", partial(jpeg, subsampling="4:2:0")),
    "jpeg-444": jpeg_codec("YBR_FULL", partial(jpeg, subsampling="4:4:4")),
    "jpeg-rgb": jpeg_codec("RGB", partial(jpeg, subsampling="4:4:4", keep_rgb=True)),
    "jpeg-restarts": jpeg_codec("YBR_FULL_422", partial(jpeg, restart_marker_rows=1)),
    "j2k": Codec(uid.JPEG2000, "YBR_ICT", partial(jpeg_2000, reversible=False), "ISO_15444_1"),
    "j2k-lossless": Codec(uid.JPEG2000Lossless, "YBR_RCT", jpeg_2000),
    "j2k-rgb": Codec(uid.JPEG2000Lossless, "RGB", partial(jpeg_2000, transform=False)),
    "j2k-ycbcr": Codec(
        uid.JPEG2000Lossless, "YBR_FULL", lambda rgb: jpeg_2000(ycbcr(rgb), transform=False)
    ),
    "htj2k": Codec(uid.HTJ2K, "YBR_ICT", partial(htj2k, reversible=False), "ISO_15444_15"),
    "htj2k-lossless": Codec(uid.HTJ2KLossless, "YBR_RCT", htj2k),
    "htj2k-rpcl": Codec(uid.HTJ2KLosslessRPCL, "YBR_RCT", htj2k),
    "jxl": Codec(JPEG_XL, "XYB", partial(jpeg_xl, lossless=False), "ISO_18181_1"),
    "jxl-lossless": Codec(JPEG_XL_LOSSLESS, "RGB", jpeg_xl),
    "jxl-from-jpeg": Codec(
        JPEG_XL_RECOMPRESSED,
        "YBR_FULL_422",
        lambda rgb: bytes(imagecodecs.jpegxl_encode_jpeg(jpeg(rgb))),
        "ISO_10918_1",
    ),
    "jpeg-ls": Codec(uid.JPEGLSLossless, "RGB", lambda rgb: bytes(imagecodecs.jpegls_encode(rgb))),
    "rle": Codec(uid.RLELossless, "RGB", rle),
    "rle-ycbcr": Codec(uid.RLELossless, "YBR_FULL", lambda rgb: rle(ycbcr(rgb))),
    "native": Codec(uid.ExplicitVRLittleEndian, "RGB", lambda rgb: rgb.tobytes()),
    "native-implicit": Codec(uid.ImplicitVRLittleEndian, "RGB", lambda rgb: rgb.tobytes()),
    "native-planar": Codec(
        uid.ExplicitVRLittleEndian, "RGB", lambda rgb: rgb.transpose(2, 0, 1).tobytes(), planar=True
    ),
    "native-ycbcr": Codec(uid.ExplicitVRLittleEndian, "YBR_FULL", lambda rgb: ycbcr(rgb).tobytes()),
}
