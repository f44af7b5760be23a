"""A listing as a message of Amazon's JSON_LISTINGS_FEED."""

import re
from decimal import Decimal
from typing import Any

from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import Record

_KEYS = {"product_type": "productType", "operation": "operationType"}
_NO_ATTRIBUTES = {"sku", "id", "currency", "messageId", "requirements", "attributes", "patches", *_KEYS.values()}
_PATCH_OPERATIONS = ("add", "replace", "merge", "delete")
_REQUIREMENTS = ("LISTING", "LISTING_PRODUCT_ONLY", "LISTING_OFFER_ONLY")


def message_of(listing: Record, options: Any) -> Record:
    """Returns the message, without its number. Fields become attributes, unless the listing brings `patches`.

    Raises `ValueError` where the feed's schema forbids the message, which would cost the whole feed.
    """
    fields = {_KEYS.get(name, name): value for name, value in listing.items() if value not in (None, "", [])}
    operation = fields.get("operationType", "PARTIAL_UPDATE")
    sku = as_text(fields.get("sku", fields.get("id")))
    if not sku:
        raise ValueError("sku: missing")
    message = {"sku": sku, "operationType": operation}
    if operation == "DELETE":
        return message
    message["productType"] = as_text(fields.get("productType", options.product_type))
    if "patches" in fields:
        return message | {"operationType": "PATCH", "patches": _patches(fields["patches"])}
    attributes = _attributes(fields, options)
    if not attributes or operation not in ("UPDATE", "PARTIAL_UPDATE"):
        raise ValueError("the listing has no attribute, or an `operation` that Amazon does not know")
    if operation == "UPDATE" and "requirements" in fields:  # no other operation may have them
        if fields["requirements"] not in _REQUIREMENTS:
            raise ValueError(f"requirements: not one of {', '.join(_REQUIREMENTS)}")
        message["requirements"] = fields["requirements"]
    return message | {"attributes": attributes}


def _parsed(value: Any) -> Any:
    return read_json(value) if isinstance(value, str) else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _object(value: Any, name: str) -> Record:
    found = _parsed(value)
    if not isinstance(found, dict):
        raise ValueError(f"{name}: not a JSON object")
    return found


def _patches(value: Any) -> list[Record]:
    patches = [_object(patch, "patches") for patch in _as_list(_parsed(value))]
    are_valid = all(patch.get("op") in _PATCH_OPERATIONS and "path" in patch for patch in patches)
    if not (patches and are_valid):
        raise ValueError("patches: each needs a `path`, and an `op` that is add, replace, merge or delete")
    return patches


def _attributes(fields: Record, options: Any) -> Record:
    market = {"marketplace_id": options.marketplaces[0]}
    attributes: Record = {}
    for name, value in fields.items():
        if name == "quantity":
            stock = {"fulfillment_channel_code": "DEFAULT", "quantity": _quantity(value)}
            attributes["fulfillment_availability"] = [stock]
        elif name == "price":
            attributes["purchasable_offer"] = [_offer(value, fields.get("currency", options.currency)) | market]
        elif name not in _NO_ATTRIBUTES:
            attributes[name] = [_attribute_value(item, market) for item in _as_list(value)]
    return attributes | _object(fields.get("attributes", {}), "attributes")


def _attribute_value(item: Any, market: Record) -> Record:
    return item if isinstance(item, dict) else {"value": item, **market}


def _quantity(value: Any) -> int:
    text = as_text(value).strip()
    if not re.fullmatch(r"[0-9]+(\.0{1,2})?", text):
        raise ValueError("quantity: not a whole number of 0 or more")
    return int(Decimal(text))


def _offer(price: Any, currency: str | None) -> Record:
    if not currency:
        raise StepError("a `price` needs a `currency`: a field, or an option under `amazon`")
    schedule = [{"value_with_tax": _price(price)}]
    return {"currency": currency, "our_price": [{"schedule": schedule}]}


def _price(value: Any) -> Decimal:
    decimals = "{1,2}" if isinstance(value, str) else "+"  # as text, `1.500` may be fifteen hundred
    text = as_text(value).strip()
    if not re.fullmatch(rf"[0-9]+(\.[0-9]{decimals})?", text):
        raise ValueError("price: not an amount of 0 or more such as 9.90; a `validate` step can read other forms")
    return Decimal(text)
