"""Whether a page can be read at any width, in light and in dark."""

from tests.review.browser import LAPTOP, PHONE

CUT_OFF = """() => [...document.querySelectorAll("html, .panel")]
  .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 40))"""
OVERPRINTED = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const labels = [...chart.querySelectorAll("text")].filter((label) => label.getBoundingClientRect().width);
  const touch = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const box = (label) => label.getBoundingClientRect();
  return labels.filter((a) => labels.some((b) => a !== b && touch(box(a), box(b)))).map((label) => label.textContent);
})"""
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour, opacity = 1) => {
    Object.assign(canvas, { fillStyle: colour, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return Math.min(...[...document.querySelectorAll("main *")].filter(hasText).map((element) => {
    const styles = [];
    for (let at = element; at; at = at.parentElement) styles.unshift(getComputedStyle(at));
    const behind = styles.map((style) => paint(style.backgroundColor)).at(-1);
    const opacity = styles.reduce((product, style) => product * style.opacity, 1);
    const text = paint(styles.at(-1)[element instanceof SVGElement ? "fill" : "color"], opacity);
    return Math.max(text / behind, behind / text);
  }));
}"""


def assert_legible(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    for window in (PHONE, {"width": 830, "height": 720}, LAPTOP):
        page.set_viewport_size(window)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert (page.evaluate(CUT_OFF), page.evaluate(OVERPRINTED)) == ([], []), window
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5, scheme
    assert page.problems == []
