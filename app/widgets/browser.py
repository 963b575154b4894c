"""What Streamlit cannot be asked to do in the browser. No text of a user's goes into a script."""

import re

import streamlit as st

# Streamlit adds a step of history for a new page, and another for each change of its address. Here
# only the first change after a click or a key does, and the later ones amend that step.
# Vega shows a tooltip when the pointer moves, which a finger that taps does not.
_INSTALL = """<script>
if (!window.probescope) {
  const push = history.pushState.bind(history);
  let acted = false, following = null;
  const on = (names, listener) =>
    names.forEach(name => addEventListener(name, listener, {capture: true, passive: true}));

  on(["pointerdown", "click", "keydown"], () => { acted = true });
  on(["popstate"], () => { acted = false });
  history.pushState = (state, title, address) => {
    const stays = new URL(address, location).pathname === location.pathname;
    const unfinished = stays && !new URLSearchParams(location.search).has("run");
    if (acted && !unfinished) {
      acted = false;
      push(state, title, address);
    } else {
      history.replaceState(state, title, address);
    }
  };

  on(["click"], event => {
    if (event.pointerType === "touch" && event.target.closest(".vega-embed"))
      event.target.dispatchEvent(new PointerEvent("pointermove", event));
  });

  on(["pointerdown", "wheel", "keydown", "popstate"], () => following?.disconnect());
  window.probescope = {
    // Charts above it take their room later, so it is followed until the visitor takes over.
    reveal(find, block) {
      following?.disconnect();
      following = new ResizeObserver(() => find()?.scrollIntoView({block}));
      following.observe(document.querySelector("[data-testid=stMainBlockContainer]"));
    },
  };
}
</script>"""
_STYLE = """<style>
[data-testid=stElementContainer]:has(> [data-testid=stHtml] > script) { display: none }
[data-testid=stMain] h3 { scroll-margin-top: 4rem }
:is([class*=st-key-listed], .st-key-audited) > :first-child { scroll-margin: 5rem 0 45vh }
</style>"""


def install() -> None:
    """At the top of every page."""
    st.html(_STYLE)
    st.html(_INSTALL, unsafe_allow_javascript=True)


def reveal_list(key: str) -> None:
    """Scroll no further than it takes to show the top of the container with this key."""
    _reveal(f'document.querySelector(".st-key-{_words(key)} > :first-child")', "nearest")


def reveal_heading(heading: str) -> None:
    """Scroll to the heading that has these words."""
    words = 'h.textContent.toLowerCase().match(/[a-z0-9]+/g)?.join("-")'
    found = f'[...document.querySelectorAll("h3")].find(h => {words} === "{_words(heading)}")'
    _reveal(found, "start")


def _reveal(element: str, block: str) -> None:
    # A script runs again only if its text has changed.
    count = st.session_state["reveals"] = st.session_state.get("reveals", 0) + 1
    script = f'window.probescope?.reveal(() => {element}, "{block}", {count})'
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def _words(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))
