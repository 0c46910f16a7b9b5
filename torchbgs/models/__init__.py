"""The background models."""

from torchbgs.models.band_fusion import BandFusion as BandFusion
from torchbgs.models.base import BackgroundModel as BackgroundModel
from torchbgs.models.fusion_net import FusionNet as FusionNet
from torchbgs.models.fwfc import FWFC as FWFC
from torchbgs.models.mixtures.gmm import GMM as GMM
from torchbgs.models.mixtures.grimson import GrimsonGMM as GrimsonGMM
from torchbgs.models.refined import ConvRefined as ConvRefined
from torchbgs.models.samples.kde import KDE as KDE
from torchbgs.models.samples.lobster import LOBSTER as LOBSTER
from torchbgs.models.samples.pbas import PBAS as PBAS
from torchbgs.models.samples.subsense import SuBSENSE as SuBSENSE
from torchbgs.models.samples.vibe import ViBe as ViBe
