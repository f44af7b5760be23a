"""What each sales channel asks of a product, as data. An attribute that is not listed passes as it is.

From Google's "Product data specification" and Meta's "Catalog reference". Rules for single categories and countries are
left out.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple


class Attribute(NamedTuple):
    kind: Literal["text", "money", "link", "gtin", "code"] = "text"  # only a text or a link can hold a comma
    required: bool = False
    instead: tuple[str, ...] = ()  # any of these does as well
    longest: int | None = None  # characters
    spellings: Mapping[str, str] = {}  # each allowed value, in lower case and with `_`, and how the channel writes it
    repeated: bool = False
    warns: bool = False  # a wrong value does not cost the product its place


class SalesChannel(NamedTuple):
    name: str
    attributes: Mapping[str, Attribute]  # a sub-attribute is `shipping.price`
    groups: Mapping[str, str | None]  # the attributes that have sub-attributes, and which one a plain text stands for
    free_with: tuple[str, ...] | None = None  # a price of 0 needs one of these; None if it is always allowed
    dots_are_groups: bool = True  # or only for those in `groups`

    def attribute(self, name: str) -> Attribute:
        if name in self.attributes:
            return self.attributes[name]
        is_price = re.fullmatch(r"(.*[._])?price", name)
        return Attribute("money" if is_price else "text", repeated=True, warns=True)


def _one_of(*values: str, **synonyms: str) -> dict[str, str]:
    return {value.replace(" ", "_"): value for value in values} | synonyms


def _each(names: str, attribute: Attribute) -> dict[str, Attribute]:
    """Gives each of these names, which have spaces between them, the same rules."""
    return dict.fromkeys(names.split(), attribute)


_LINK = Attribute("link", required=True, longest=2000)
_LABELS = " ".join(f"custom_label_{number}" for number in range(5))

GOOGLE = SalesChannel(
    name="Google",
    attributes={
        "id": Attribute(required=True, longest=50),
        "title": Attribute(required=True, instead=("structured_title",), longest=150),
        "structured_title.content": Attribute(longest=150),
        "description": Attribute(required=True, instead=("structured_description",), longest=5000, warns=True),
        "structured_description.content": Attribute(longest=5000, warns=True),
        "link": _LINK,
        "image_link": _LINK,
        "availability": Attribute(
            required=True, spellings=_one_of("in_stock", "out_of_stock", "preorder", "backorder")
        ),
        "price": Attribute("money", required=True),
        "gtin": Attribute("gtin", repeated=True),
        "condition": Attribute(spellings=_one_of("new", "refurbished", "used")),
        "gender": Attribute(spellings=_one_of("male", "female", "unisex"), warns=True),
        "age_group": Attribute(spellings=_one_of("newborn", "infant", "toddler", "kids", "adult"), warns=True),
        "item_group_id": Attribute(longest=50, warns=True),
        "product_type": Attribute(longest=750, repeated=True, warns=True),
        "product_highlight": Attribute(longest=150, repeated=True, warns=True),
        **_each("brand mpn", Attribute(longest=70, warns=True)),
        **_each(f"color size pattern {_LABELS}", Attribute(longest=100, warns=True)),
        **_each("material google_product_category shipping_label", Attribute(warns=True)),
        **_each("additional_image_link lifestyle_image_link", Attribute("link", repeated=True, warns=True)),
        **_each("mobile_link canonical_link ads_redirect virtual_model_link", Attribute("link", warns=True)),
        **_each(
            "promotion_id size_type included_destination excluded_destination shopping_ads_excluded_country",
            Attribute("code", repeated=True),
        ),
        **_each(
            "sale_price shipping.price installment.amount installment.downpayment subscription_cost.amount",
            Attribute("money"),
        ),
        **_each(
            "cost_of_goods_sold auto_pricing_min_price maximum_retail_price loyalty_program.price "
            "loyalty_program.cashback_for_future_use free_shipping_threshold.price_threshold",
            Attribute("money", warns=True),
        ),
    },
    groups={
        "structured_title": "content",
        "structured_description": "content",
        "shipping": None,
        "carrier_shipping": None,
        "tax": None,
        "product_detail": None,
        "installment": None,
        "subscription_cost": None,
        "loyalty_program": None,
        "certification": None,
        "free_shipping_threshold": None,
        "minimum_order_value": None,
    },
    free_with=("installment", "subscription_cost"),
)

META = SalesChannel(
    name="Meta",
    attributes={
        "id": Attribute(required=True, longest=100),
        "title": Attribute(required=True, longest=200),
        "description": Attribute(required=True, longest=9999),
        "availability": Attribute(
            required=True,
            spellings=_one_of(
                "in stock",
                "out of stock",
                "preorder",
                "available for order",
                "discontinued",
                backorder="available for order",
            ),
        ),
        "condition": Attribute(required=True, spellings=_one_of("new", "refurbished", "used")),
        "price": Attribute("money", required=True),
        "link": _LINK._replace(longest=None),
        "image_link": _LINK._replace(longest=None),
        "brand": Attribute(required=True, instead=("gtin", "mpn"), longest=100),
        "gtin": Attribute("gtin", warns=True),
        "additional_image_link": Attribute("link", repeated=True, warns=True),
        "gender": Attribute(spellings=_one_of("male", "female", "unisex"), warns=True),
        "age_group": Attribute(
            spellings=_one_of("newborn", "infant", "toddler", "kids", "teen", "adult", "all ages"), warns=True
        ),
        "product_type": Attribute(longest=750, warns=True),
        **_each("sale_price shipping.price", Attribute("money")),
        **_each(f"item_group_id mpn {_LABELS}", Attribute(longest=100, warns=True)),
    },
    groups={"shipping": None},
    dots_are_groups=False,  # `applink.ios_url` is a column of its own there
)
