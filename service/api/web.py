"""The dashboard's files. They hold no data, so they need no key."""

from functools import cache
from importlib import resources
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

PLOTLY = "plotly.min.js"
# Named here because Windows' registry may call a script text/plain, which browsers refuse to run.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds one, and fills it rule by rule
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_STYLE}; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

router = APIRouter(include_in_schema=False)


@cache
def _files() -> dict[str, Path]:
    own = {path.name: path for path in (Path(__file__).parents[1] / "web").iterdir() if path.suffix in MEDIA_TYPES}
    return own | {PLOTLY: Path(str(resources.files("plotly") / "package_data" / PLOTLY))}


@router.get("/")
def page(request: Request) -> Response:
    return static(request, "index.html")


@router.get("/static/{name}")
def static(request: Request, name: str) -> Response:
    if not (path := _files().get(name)):
        raise HTTPException(404)
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update(HEADERS)
    response.headers["Content-Type"] = f"{MEDIA_TYPES[path.suffix]}; charset=utf-8"
    response.headers["Cache-Control"] = "max-age=86400" if name == PLOTLY else "no-cache"
    return response
