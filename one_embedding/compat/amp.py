"""Loss scaling for `nn.Graph.set_grad_scaler`, which keeps small gradients from vanishing in float16."""

from ..nn.graph.scaling import GradScaler, StaticGradScaler

__all__ = ["GradScaler", "StaticGradScaler"]
