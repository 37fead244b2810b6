"""Queue trees, limits, access and placement rules, in YuniKorn's syntax."""
