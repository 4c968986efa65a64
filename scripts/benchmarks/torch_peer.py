# mypy: ignore-errors
"""The published slim VGG in PyTorch, as a peer of the population trainer. Imports PyTorch.

The peer is spared what host work it can be: an epoch is augmented at once on the GPU, and metrics
are read only when it ends.
"""

import torch
from torch import nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_GRAPH_WARMUP_STEPS = 3
_DECAY_STEPS = 10


def build_network(class_count, keep_probability):
    stack, channels = [nn.LayerNorm((48, 48), elementwise_affine=False)], 1
    for filters, kernel_size in ((32, 5), (64, 5), (128, 3), (256, 3)):
        for _ in range(2):
            stack += [nn.Conv2d(channels, filters, kernel_size, padding="same"), nn.ReLU()]
            channels = filters
        stack.append(nn.MaxPool2d(2))
    stack.append(nn.Flatten())
    for inputs, units in ((3 * 3 * 256, 512), (512, 256)):
        stack += [nn.Linear(inputs, units), nn.ReLU(), nn.Dropout(1 - keep_probability)]
    return nn.Sequential(*stack, nn.Linear(256, class_count)).to(DEVICE)


def augment_epoch(images, labels, image_count):
    """Return `image_count` randomly rotated, zoomed, shifted and flipped examples."""
    rows = torch.randint(len(labels), (image_count,), device=DEVICE)
    angle, zoom, flip, x, y = 2 * torch.rand(5, image_count, device=DEVICE) - 1
    scale, sign = 0.95 + 0.07 * zoom, flip.sign()
    cos, sin = scale * (0.175 * angle).cos(), scale * (0.175 * angle).sin()
    warps = torch.stack([cos * sign, -sin, 0.1 * x, sin * sign, cos, 0.1 * y], 1).view(-1, 2, 3)
    grid = functional.affine_grid(warps, (image_count, 1, 48, 48), align_corners=True)
    return functional.grid_sample(images[rows], grid, "bilinear", "reflection", True), labels[rows]


class EagerMember:
    """An ordinary training loop, in float32."""

    def __init__(self, params, class_count):
        self.params = params
        self.network = build_network(class_count, params["keep_probability"])
        kernels = [layer.weight for layer in self.network if isinstance(layer, nn.Linear)]
        others = [p for p in self.network.parameters() if all(p is not k for k in kernels)]
        decay = params["l2"] / params["batch_size"]
        self.groups = [{"params": kernels, "weight_decay": decay}, {"params": others}]
        self.optimizer = torch.optim.SGD(self.groups, params["learning_rate"])
        self.stream = None

    def compute_loss(self, images, labels):
        return functional.cross_entropy(self.network(images), labels)

    def update_weights(self, images, labels):
        self.optimizer.zero_grad()
        self.compute_loss(images, labels).backward()
        self.optimizer.step()

    def train_step(self, images, labels, rate):
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.update_weights(images, labels)


class CompiledMember(EagerMember):
    """`torch.compile` in bfloat16, with the whole step replayed as a CUDA graph."""

    def __init__(self, params, class_count):
        super().__init__(params, class_count)
        self.network.to(memory_format=torch.channels_last)
        self.compiled_network = torch.compile(self.network)
        self.rate = torch.zeros((), device=DEVICE)
        groups = [{**group, "lr": self.rate, "fused": True} for group in self.groups]
        self.optimizer = torch.optim.SGD(groups, self.rate, fused=True)
        self.images = torch.rand(params["batch_size"], 1, 48, 48, device=DEVICE)
        self.labels = torch.zeros(params["batch_size"], dtype=torch.long, device=DEVICE)
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(_GRAPH_WARMUP_STEPS):
                self.update_weights(self.images, self.labels)
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.update_weights(self.images, self.labels)

    def compute_loss(self, images, labels):
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
            return functional.cross_entropy(self.compiled_network(images), labels)

    def train_step(self, images, labels, rate):
        self.images.copy_(images)
        self.labels.copy_(labels)
        self.rate.fill_(rate)
        self.graph.replay()


def create_members(candidates, class_count, is_compiled):
    torch.backends.cudnn.benchmark = True
    member_class = CompiledMember if is_compiled else EagerMember
    # Equal dropout rates let all members share one compilation.
    keep_probability = {"keep_probability": candidates[0]["keep_probability"]}
    return [member_class(params | keep_probability, class_count) for params in candidates]


def _upload_examples(images, labels):
    images = torch.tensor(images, device=DEVICE).permute(0, 3, 1, 2).float()
    return images, torch.tensor(labels, device=DEVICE)


def _wait_for_device():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def train_members(members, train, validation, epoch_count, steps_per_epoch):
    """Train `members` step by step, each on its own CUDA stream if it has one.

    `train` and `validation` are pairs of images and labels. Returns the last validation losses.
    """
    train = _upload_examples(*train)
    validation_images, validation_labels = _upload_examples(*validation)
    batch_size = members[0].params["batch_size"]
    for epoch in range(epoch_count):
        images, labels = augment_epoch(*train, steps_per_epoch * batch_size)
        batches = zip(images.split(batch_size), labels.split(batch_size), strict=True)
        _wait_for_device()
        for step, batch in enumerate(batches, epoch * steps_per_epoch):
            for member in members:
                decay = member.params["decay"] ** (step / _DECAY_STEPS)
                with torch.cuda.stream(member.stream):
                    member.train_step(*batch, member.params["learning_rate"] * decay)
        _wait_for_device()
        losses = []
        for member in members:
            with torch.no_grad():
                logits = member.network.eval()(validation_images)
                losses.append(functional.cross_entropy(logits, validation_labels).item())
            member.network.train()
    return losses
