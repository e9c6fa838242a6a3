"""The web pages by which people share a file, and the way from such a page to the file."""

import html
import re
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

_DRIVE = r"https?://(?:drive|docs|drive\.usercontent)\.google\.com/"
_DRIVE_FILE = re.compile(
    _DRIVE + r"(?:[^?]*/)?(?:file/(?:u/\d+/)?d/|(?:open|uc|download)\?(?:.*&)?id=)([\w-]+)"
)
DRIVE_DOWNLOAD = "https://drive.usercontent.google.com/download"
_OTHER_PATH = (
    (r"https://(?:www\.)?(github\.com/[^/]+/[^/]+)/(?:blob|tree)/", r"https://\1/raw/"),
    (
        r"(https://(?:huggingface|hf)\.co/(?:datasets/|spaces/)?(?:[^/]+/){1,2}?)blob/",
        r"\1resolve/",
    ),
    (r"(https://[^?#]+?)/-/blob/", r"\1/-/raw/"),
)
_WITH_PARAMETER = (
    (r"https://(?:www\.)?dropbox\.com/(?:s|scl/fi)/", "dl"),
    (r"https://[\w-]+\.sharepoint\.com/:u:/", "download"),
)
# Some of their pages lead to no file without a browser, such as that of a folder.
_SHARING_SITE = re.compile(
    rf"{_DRIVE}|https?://(?:[\w-]+\.)*(?:dropbox\.com|sharepoint\.com|1drv\.ms|onedrive\.live\.com"
    r"|box\.com|mega\.nz|we\.tl|wetransfer\.com|mediafire\.com|pan\.baidu\.com|huggingface\.co)/"
)
_PAGE = re.compile(
    rb"(?is)(?:\xef\xbb\xbf)?(?:\s|<!--.*?-->|<\?xml[^>]*>)*+<(?:!doctype\s+html|html|head)[\s>]"
)


def is_sharing_site(url: str) -> bool:
    return bool(_SHARING_SITE.match(url))


def has_file(url: str) -> bool:
    """Whether it is the share page of one file, which can be fetched."""
    return bool(_DRIVE_FILE.match(url)) or any(re.match(page, url) for page, _ in _WITH_PARAMETER)


def direct(url: str) -> str:
    """The address of the file that a page shows. Any other address stays as it is."""
    url = url.partition("#")[0]
    for page, file in _OTHER_PATH:
        url = re.sub(f"^{page}", file, url)
    address, _, query = url.partition("?")
    values = dict(parse_qsl(query))
    if drive := _DRIVE_FILE.match(url):
        key = {name: values[name] for name in values.keys() & {"resourcekey"}}
        values = {"id": drive[1], "export": "download", "confirm": "t"} | key
        return f"{DRIVE_DOWNLOAD}?{urlencode(values)}"
    for page, parameter in _WITH_PARAMETER:
        if re.match(page, url):
            return f"{address}?{urlencode(values | {parameter: '1'})}"
    return url


def is_page(start: bytes, content_type: str, url: str) -> bool:
    """Whether a server answered with a web page, where the address names none."""
    path = urlsplit(url).path.lower()
    if path.endswith((".html", ".htm")):
        return False
    if content_type.lower().startswith("text/html"):
        return bool(_PAGE.match(start) or re.match(rb"\s*<[a-z]+\d?[\s>]", start))
    return bool(_PAGE.match(start)) and not path.endswith((".md", ".txt"))


def confirmed(page: bytes, url: str) -> str | None:
    """Where "Download anyway" leads. Drive asks that of a file too large for its virus scan."""
    text = page.decode(errors="replace")
    tags = [
        {name: html.unescape(value) for name, value in re.findall(r' (\w+)="([^"]*)"', tag)}
        for tag in re.findall(r"<(?:form|input) [^<>]{0,2000}>", text)
    ]
    if not (form := next((tag for tag in tags if tag.get("id") == "download-form"), None)):
        return None
    address, _, query = urljoin(url, form.get("action", "")).partition("?")
    fields = {t.get("name", ""): t.get("value", "") for t in tags if t.get("type") == "hidden"}
    return f"{address}?{urlencode(dict(parse_qsl(query)) | fields)}"
