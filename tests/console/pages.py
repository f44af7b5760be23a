"""The console's pages, without a browser."""

import json

import lxml.html

from tests.support import wait_for

SAMPLE = "/projects/movimenti_per_conto"
SHOP = "/projects/product_feed"
BOOKS = "/projects/month_end"


def text_of(html):
    return " ".join(lxml.html.fromstring(html).text_content().split())


def read(console, address, **query):
    return text_of(console.get(address, params=query or None).raise_for_status().text)


def forms_of(answer):
    return lxml.html.fromstring(answer.text).forms


def submit(console, form, **values):
    return console.post(form.action, data=dict(form.form_values()) | values, follow_redirects=True)


def once_ended(console, base):
    """Returns the text of the pipeline's page, once the run that the console started has ended."""

    def page_if_ended():
        page = read(console, base)
        return None if "Status Running" in page else page

    return wait_for(page_if_ended)


class Editor:
    """Does with the mapping page or the rule builder what `editor.js` does in a browser."""

    def __init__(self, console, address, **query):
        self.console = console
        self.html = console.get(address, params=query or None).raise_for_status().text
        (self.address,) = lxml.html.fromstring(self.html).xpath("//@data-editor")

    @property
    def text(self):
        return text_of(self.html)

    @property
    def form(self):
        return lxml.html.fromstring(f"<form>{self.html}</form>").xpath("//form")[-1]

    def field(self, name):
        """Returns the path of a mapping's field, such as `fields.2`."""
        control = next(key for key, value in self.form.form_values() if key.endswith(".name") and value == name)
        return control.removesuffix(".name")

    def choices(self, control):
        return [option.text for option in self.form.inputs[control].iter("option")]

    def post(self, **values):
        answer = self.console.post(self.address, data=dict(self.form.form_values()) | values)
        return json.loads(answer.raise_for_status().text)

    def send(self, changes=(), **more):
        """Changes these controls, and takes the page that is drawn in answer."""
        answer = self.post(**dict(changes), **more)
        self.html = answer.get("go") or answer["editor"] + answer["preview"] + answer["review"]
        return self

    def press(self, words):
        button = next(button for button in self.form.iter("button") if words in button.text_content())
        return self.send(do=button.get("value"))

    def forecast(self):
        return text_of(self.post(do="try")["forecast"])

    def save(self, changes=(), **more):
        """Returns whether the changes were saved."""
        self.send(changes)
        self.send(do="save", **more)
        return "saved=" in self.html
