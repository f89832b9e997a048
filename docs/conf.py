"""Sphinx's settings. `make docs` builds the site."""

import inspect
import re

import nove
from tests.public import MADE_BY_NOVE

project, release = "nove", nove.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3
smartquotes = False
highlight_language = "python"
html_theme, html_title = "furo", "nove"
html_show_copyright = html_copy_source = False

BASES = """Module Optimizer LRScheduler Distribution Transform Tensor Metric Sampler Dataset State
    BaseException dict list tuple str int object"""
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "imported-members": True,
    # A layer's entry lists what it has from its private bases, but not all that any Module has.
    "inherited-members": ",".join(BASES.split()),
}


def from_markdown(app, what, name, member, options, lines):
    """Docstrings mark code as Markdown does, and Sphinx reads them as reStructuredText."""

    def converted(found):
        if found[1] is not None:  # an example
            return found[1]
        return rf"\ ``{found[2]}``\ " if found[2] else f"\\{found[0]}"

    def listed(found):
        items = re.sub(r"^(\w+(?:, \w+)*): ", r"- `\1`: ", found[0], flags=re.M)
        return re.sub(r"^ +", "  ", items, flags=re.M)

    # A paragraph of lines such as "keep: how many stay" describes arguments.
    text = re.sub(r"(?<=\n\n)[a-z_]+(?:, \w+)*: .*(?:\n.+)*", listed, "\n".join(lines))
    pattern = r"(^ *>>> .*?(?:\n\n|\Z))|`([^`]+)`|[*|]"
    lines[:] = re.sub(pattern, converted, text, flags=re.M | re.S).split("\n")


def shown_signature(app, what, name, member, options, signature, result):
    """Hide an internal constructor, and the addresses in defaults."""
    if what == "class" and member.__name__ in MADE_BY_NOVE:
        return "", None
    if what == "class" and issubclass(member, nove.nn.Module):  # Sphinx shows that of `__new__`
        _, *parameters = inspect.signature(member.__init__).parameters.values()
        signature = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return signature and re.sub(r"<(?:function |class ')?([\w.]+)[^>]*>", r"\1", signature), result


def is_hidden(app, what, name, member, skip, options):
    """List a namespace's constants, which have no docstrings, and leave out its modules."""
    if name == "extra_repr" and member is not nove.nn.Module.extra_repr:  # most layers have one
        return True
    if what != "module" or inspect.isclass(member) or inspect.isroutine(member):
        return None
    return name.startswith("_") or inspect.ismodule(member)


def setup(app):
    """Sphinx calls this."""
    app.connect("autodoc-process-docstring", from_markdown)
    app.connect("autodoc-process-signature", shown_signature)
    app.connect("autodoc-skip-member", is_hidden)
