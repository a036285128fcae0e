"""The migration from format 1, which held the estimator's `vars`, to format 2.

It writes encoded records, not classes, so that it stays valid when those classes change.
"""

from typing import Any

import numpy as np
from scipy import sparse

from skbayes._data.moments import to_dense
from skbayes._data.value_grid import compute_value_grid

type Plain = dict[str, Any]

FITTED_ATTRIBUTES = (
    *("_structure", "_data", "_draws", "_statistics", "_settings", "_seed", "_columns", "_names"),
    *("_levels", "_class_factors", "classes_", "levels_", "bin_edges_", "diagnostics_"),
    *("n_features_in_", "feature_names_in_", "ordinal_features_", "approximation_", "rank_"),
)
ROLES = {"ordinal": "ordinal", "rank": "ordinal", "unordered": "factor", "group": "group"}
LINKS = {
    "gaussian": "identity",
    "student_t": "identity",
    "poisson": "log",
    "negative_binomial": "log",
}


def migrate_format_1(document: Plain) -> Plain:
    old = document["attributes"]
    return {
        "format_version": 2,
        "estimator": document["estimator"],
        "attributes": {k: v for k, v in old.items() if k not in FITTED_ATTRIBUTES},
        "state": _migrate_state(old) if "_draws" in old else None,
    }


def _build_record(kind: str, **fields: Any) -> Plain:
    return {"__record__": kind} | fields


def _migrate_state(old: Plain) -> Plain:
    structure, data = old["_structure"], old["_data"]
    values = _recover_columns(old)
    columns = tuple(_migrate_column(column, values, data["weight"]) for column in old["_columns"])
    migrate_terms = _migrate_gp_terms if "kernel" in structure else _migrate_linear_terms
    terms, rows, constants = migrate_terms(old, columns)
    link = _build_record(f"link.{LINKS.get(structure['family'], 'logit')}")
    classes = {"class_count": structure["n_classes"]} if structure["n_classes"] else {}
    family = _build_record(f"family.{structure['family']}", link=link, **classes)

    is_plain = len(old["_columns"]) == 0
    grid = compute_value_grid(
        data["X"] if is_plain else sparse.csr_array(values),
        data["weight"],
        lambda index: to_dense(values[:, [index]]).ravel(),
        {column["index"] for column in columns},
    )
    settings = {("retry" if k == "mend" else k): v for k, v in old["_settings"].items()}
    return _build_record(
        "state",
        model=_build_record(
            "model", family=family, predictors=(_build_record("predictor", terms=terms),)
        ),
        schema=_build_record(
            "schema",
            column_count=old["n_features_in_"],
            names=old["_names"],
            columns=columns,
            value_grid=grid,
        ),
        target=_build_record(
            "target",
            levels=old.get("_levels"),
            class_weights=old.get("_class_factors"),
            bin_edges=old.get("bin_edges_"),
        ),
        data=_build_record(
            "dataset", row_arrays=rows | _select(data, "y", "weight"), constants=constants
        ),
        row_indices=data["row_number"],
        draws=old["_draws"],
        statistics=old["_statistics"],
        diagnostics=_build_record("diagnostics", **old["diagnostics_"]),
        settings=_build_record("settings", **settings),
        seed=old["_seed"],
    )


def _select(data: Plain, *names: str) -> Plain:
    return {name: data[name] for name in names if name in data}


def _recover_columns(old: Plain) -> Any:
    """The training table, with level indices in the columns that have levels."""
    data, by_index = old["_data"], {column["position"]: column for column in old["_columns"]}
    if not by_index:
        return data["X"].tocsc() if sparse.issparse(data["X"]) else data["X"]
    X, parts = sparse.csc_array(data["X"]), []
    x_start = step_start = group_count = group_offset = 0
    for index in range(old["n_features_in_"]):
        column = by_index.get(index, {"role": "rank", "levels": ()})
        count = len(column["levels"])
        if column["role"] == "rank":
            part, x_start = X[:, [x_start]], x_start + 1
        elif column["role"] == "unordered":
            ranks = np.array([1]) if count == 2 else np.arange(count)
            part, x_start = (
                X[:, x_start : x_start + len(ranks)] @ ranks[:, None],
                x_start + len(ranks),
            )
        elif column["role"] == "ordinal":
            part = data["steps"][:, step_start : step_start + count - 1].sum(axis=1, keepdims=True)
            step_start += count - 1
        else:
            part = data["groups"][:, [group_count]] - group_offset
            group_count, group_offset = group_count + 1, group_offset + count
        parts.append(sparse.csc_array(part, dtype=float))
    return sparse.hstack(parts, format="csc")


def _migrate_column(column: Plain, values: Any, weight: np.ndarray) -> Plain:
    role, shares = ROLES[column["role"]], column.get("shares", ())
    if role == "ordinal":
        codes = to_dense(values[:, [column["position"]]]).ravel().round().astype(int)
        shares = (np.bincount(codes, weight, len(column["levels"])) / weight.sum()).tolist()
    return _build_record(
        "column",
        index=column["position"],
        name=column["name"],
        role=role,
        levels=tuple(column["levels"]),
        shares=tuple(shares),
    )


def _build_term(kind: str, structure: Plain, indices: Any, columns: Any, **fields: Any) -> Plain:
    return _build_record(
        f"term.{kind}",
        class_shape=(structure["n_classes"],) if structure["family"] == "softmax" else (),
        column_indices=np.array(indices, int),
        columns=tuple(columns),
        **fields,
    )


def _migrate_linear_terms(old: Plain, columns: tuple[Plain, ...]) -> tuple[Any, Plain, Plain]:
    structure, data = old["_structure"], old["_data"]
    count, signs = structure["n_linear"], tuple(structure["signs"])
    # Coefficients and effects shared one half-normal or half-Cauchy scale.
    scale_family = "cauchy" if structure["prior"] == "horseshoe" else "normal"
    prior = _build_record(
        "slope_prior",
        family=structure["prior"],
        scale_name="prior_scale",
        scale_family=scale_family if structure["learn_scale"] else None,
    )
    constants = _select(data, "row_information", "sigma_scale", "sigma_floor") | {
        "prior_scale_prior": data["slope_scale"],
        "prior_scale_floor": np.array(0.0),
    }
    terms, rows = [], {}
    if count:
        indices = np.setdiff1d(
            np.arange(old["n_features_in_"]), [c["index"] for c in columns if c["role"] != "factor"]
        )
        factors = [column for column in columns if column["role"] == "factor"]
        fields = {"slope_count": count, "signs": signs[:count] * any(signs[:count])}
        fields |= {"prior": prior, "chunk_size": structure["sparse"]}
        terms.append(_build_term("linear", structure, indices, factors, **fields))
        rows["X"] = data["X"]
        constants |= {
            "X_center": data["X_centre"],
            "coef_unit": data["slope_unit"][:count],
            "coef_information": data["slope_information"][:count],
        }
    if structure["n_steps"]:
        own = [c for c in columns if c["role"] == "ordinal" and len(c["levels"]) > 1]
        fields = {"slope_count": len(own), "signs": signs[count:] * any(signs[count:])}
        fields |= {"prior": prior, "step_counts": tuple(structure["n_steps"])}
        terms.append(_build_term("monotonic", structure, [c["index"] for c in own], own, **fields))
        rows["steps"] = data["steps"]
        constants |= _select(data, "concentration") | {
            "steps_center": data["steps_centre"],
            "effect_unit": data["slope_unit"][count:],
            "effect_information": data["slope_information"][count:],
        }
    if structure["n_groups"]:
        own = [column for column in columns if column["role"] == "group"]
        indices, level_counts = np.array([c["index"] for c in own]), tuple(structure["n_groups"])
        terms.append(_build_term("group", structure, indices, own, level_counts=level_counts))
        rows["groups"] = data["groups"]
        constants |= _select(data, "group_scale", "group_information")
    if structure["fit_intercept"]:
        is_centered = data["X_centre"].any() or data["steps_centre"].any()
        constants |= _select(data, "intercept_mean", "intercept_scale")
        constants["is_centered"] = np.array(is_centered, float)
        if structure["family"] == "cumulative":
            cutpoint_count = structure["n_classes"] - 1
            terms.append(_build_term("cutpoints", structure, [], [], cutpoint_count=cutpoint_count))
        else:
            terms.append(_build_term("intercept", structure, [], []))
    return tuple(terms), rows, constants


def _migrate_gp_terms(old: Plain, columns: tuple[Plain, ...]) -> tuple[Any, Plain, Plain]:
    structure, data = old["_structure"], old["_data"]
    kernel = _build_record(
        f"kernel.{structure['kernel']}",
        column_count=structure["n_columns"],
        ard=structure["ard"],
        has_gamma_prior=structure["gamma_length_scale"],
        standardize=structure["standardize"],
    )
    term = _build_term(
        "gaussian_process",
        structure,
        np.arange(old["n_features_in_"]),
        columns,
        kernel=kernel,
        has_intercept=structure["fit_intercept"],
        inducing_count=structure["n_anchors"],
        is_exact=structure["exact"],
        has_fixed_basis=structure.get("fixed_basis", False),
    )
    renamed = {
        "centre": "X_center",
        "unit": "X_unit",
        "length_scale_spread": "length_scale_log_sd",
        "anchors": "inducing_points",
        "is_anchor": "inducing_mask",
        "basis_length_scale": "basis_hyperparameters",
    }
    constants = {new: data[name] for name, new in renamed.items() if name in data}
    kept = "length_scale_scale", "amplitude_scale", "intercept_scale", "averaged_draws"
    rows = {"X": data["X"], "y": data["y"], "inducing_index": data["anchor"]}
    return (term,), rows, constants | _select(data, *kept)
