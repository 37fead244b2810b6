"""A GPU policy that no default would agree with by chance."""

from moorage import Plugin


class LastCard(Plugin):
    """The node with the most cards, and the last of them that fit."""

    weight = 10

    def sign(self, ask):
        return ask.gpu

    def score(self, ask, node):
        return min(10 * len(node.devices), 100) if ask.gpu else 0

    def choose_devices(self, ask, node):
        return [device.index for device in node.devices if device.fits(ask.gpu)][-ask.gpu.count :] if ask.gpu else None
