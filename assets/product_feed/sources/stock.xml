<?xml version="1.0" encoding="UTF-8"?>
<stock>
  <item sku="0017"><onHand>12</onHand></item>
  <item sku="0018"><onHand>3</onHand></item>
  <item sku="0042"><onHand>0</onHand></item>
  <item sku="0051"><onHand>140</onHand></item>
</stock>
