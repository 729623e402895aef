"""Recognises an image, sound or file among a message's parts, in any provider's spelling."""

import base64
import io
from collections.abc import Mapping
from typing import Any, Literal

from ctxcli.transcript import Media

_Kind = Literal["image", "audio", "file"]
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_asset_pointer", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "audio_asset_pointer"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "video", "video_url"), "file"),
}
_GEMINI_HOLDERS = ("inlineData", "inline_data", "fileData", "file_data")
_HEADER_CHARS = 1 << 20  # a JPEG states its size only after its metadata


def read_media(part: Mapping[str, Any]) -> Media | None:
    """None for any other part, and for a document given as text, whose words can be counted."""
    holder = next((part[key] for key in _GEMINI_HOLDERS if isinstance(part.get(key), dict)), None)
    kind = _KINDS.get(str(part.get("type") or part.get("content_type")))
    if holder is not None:
        mime = str(holder.get("mimeType") or holder.get("mime_type"))
        kind = _KINDS.get(mime.partition("/")[0], "file")
    else:
        holder = next((part[key] for key in ("image_url", "source") if isinstance(part.get(key), dict)), part)
    if kind is None or (kind == "file" and holder.get("type") in ("text", "content")):
        return None
    if kind != "image":
        return Media(kind)
    detail = holder.get("detail") or part.get("detail")
    width, height = part.get("width"), part.get("height")
    if type(width) is not int or type(height) is not int:
        width, height = _size(holder)
    if not (0 < width < 1 << 31 and 0 < height < 1 << 31):
        width = height = None
    return Media("image", width, height, detail.lower() if isinstance(detail, str) else None)


def _size(holder: Mapping[str, Any]) -> tuple[int, int]:
    """The size in the image's own header. A linked image is never fetched, so its size stays unknown."""
    data = next((holder[key] for key in ("data", "base64", "url", "image_url") if isinstance(holder.get(key), str)), "")
    data = data[:_HEADER_CHARS]
    if data.startswith("data:"):
        data = data.partition(",")[2]
    if not data or ":" in data:
        return 0, 0
    import imagesize

    letters = "".join(data.split())
    try:
        width, height = imagesize.get(io.BytesIO(base64.urlsafe_b64decode(letters[: len(letters) // 4 * 4])))
        return int(width), int(height)
    except Exception:  # damaged bytes fail in many ways, and the image then counts at a typical size
        return 0, 0
