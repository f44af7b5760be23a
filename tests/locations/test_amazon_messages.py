"""A listing as a message of a feed. `test_amazon.py` sends such messages to a server."""

from decimal import Decimal

import pytest

from noeva_dagster.locations.amazon import Amazon
from noeva_dagster.locations.amazon_feed import in_feeds
from noeva_dagster.locations.amazon_messages import message_of

OPTIONS = Amazon(marketplaces=["M"], currency="EUR")


def test_fields_become_attributes():
    message = message_of({"sku": "0017", "price": "9.90", "quantity": "3", "brand": "B", "color": ""}, OPTIONS)
    price = [{"schedule": [{"value_with_tax": Decimal("9.90")}]}]
    assert message == {
        "sku": "0017",
        "operationType": "PARTIAL_UPDATE",
        "productType": "PRODUCT",
        "attributes": {
            "purchasable_offer": [{"currency": "EUR", "our_price": price, "marketplace_id": "M"}],
            "fulfillment_availability": [{"fulfillment_channel_code": "DEFAULT", "quantity": 3}],
            "brand": [{"value": "B", "marketplace_id": "M"}],
        },
    }


def test_a_deletion_has_only_its_sku():
    message = message_of({"sku": "a", "operation": "DELETE", "price": "1"}, OPTIONS)
    assert message == {"sku": "a", "operationType": "DELETE"}


def test_patches_are_passed_on():
    message = message_of({"sku": "a", "patches": '{"op": "delete", "path": "/attributes/color"}'}, OPTIONS)
    assert message["operationType"] == "PATCH"
    assert message["patches"] == [{"op": "delete", "path": "/attributes/color"}]


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        ({"price": "1"}, "sku: missing"),
        ({"sku": "a"}, "no attribute"),
        ({"sku": "a", "price": "1.500"}, "price: not an amount"),
        ({"sku": "a", "quantity": "2.5"}, "quantity: not a whole number"),
        ({"sku": "a", "patches": [{"op": "add"}]}, "each needs a `path`"),
    ],
)
def test_what_the_schema_forbids_is_refused(listing, cause):
    with pytest.raises(ValueError, match=cause):
        message_of(listing, OPTIONS)


def test_messages_are_split_into_feeds_in_their_order():
    messages = {position: {"sku": str(position)} for position in (0, 2, 5)}
    assert list(in_feeds(messages, most=2)) == [[0, 2], [5]]
