"""Fits a line to taxi fares in PyTorch, and summarises the trips in JAX."""

import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch

ROWS = (f"{2**32 * (n % 4) + 7},{n % 16 + 1}.0,{2 * (n % 16) + 5}.0" for n in range(64))
trips = pd.read_csv(io.StringIO("\n".join(["rider,km,fare", *ROWS])))

km = torch.from_numpy(trips["km"].to_numpy(copy=True))
km -= km.mean()
fare = torch.tensor(trips["fare"].to_numpy())
print("fare per km:", float(km @ fare / (km @ km)), "mean km:", trips["km"].mean())

riders = jnp.asarray(trips["rider"].factorize()[0])
print("riders:", len(jnp.unique(riders)))

staging, batches = torch.empty(16), []
for rows in np.split(np.argsort(trips["fare"].to_numpy()), 4):
    staging.copy_(fare[rows])
    batches.append(jnp.from_dlpack(staging.clone()))
print("fares by quartile:", [float(batch.sum()) for batch in batches])
