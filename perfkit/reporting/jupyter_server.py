"""What `perfkit lab` adds to the Jupyter server, so that exported pages are whole."""

import nh3

_ATTRIBUTES = {
    **nh3.ALLOWED_ATTRIBUTES,
    "*": {"class", "id", "title", "style"},
    "video": {"src", "controls", "muted", "loop", "playsinline"},
}


def clean_html(html: object) -> str:
    """The sanitiser of Export as HTML. nbconvert's own turns even a paragraph into raw tags."""

    def embedded_media_only(tag: str, name: str, value: str) -> str | None:
        return None if name == "href" and "data:" in "".join(value.lower().split()) else value

    return nh3.clean(
        str(html),
        tags=nh3.ALLOWED_TAGS | {"video"},
        attributes=_ATTRIBUTES,
        attribute_filter=embedded_media_only,
        url_schemes=nh3.ALLOWED_URL_SCHEMES | {"data"},
        filter_style_properties={"text-align", "margin", "margin-top", "max-width"},
    )
