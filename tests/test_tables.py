"""Reading tables and targets, assigning roles and encoding columns. Nothing here samples."""

import datetime
import tracemalloc
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skbayes._data import limits
from skbayes._data.columns import Column, assign_roles, find_column, find_columns, map_by_index
from skbayes._data.encoding import MISSING, encode_levels, encode_numbers, encode_ranks
from skbayes._data.table import check_time_kinds, read_table, to_dataframe
from skbayes._data.targets import get_declared_order, read_target, read_weights

NAN = np.nan
GRADES = ["Low", "Medium", "High"]
COMPOSED, DECOMPOSED = "Z\u00fcrich", "Zu\u0308rich"
FRAME = pd.DataFrame(
    {
        "size": [0.5, NAN, 2.0, -1.0],
        "count": pd.array([1, 2, None, 4], "Int64"),
        "flag": pd.array([True, None, False, True], "boolean"),
        "town": ["Cork", "Ayr", None, "Cork"],
        "grade": pd.Categorical(["High", None, "Low", "Low"], GRADES, ordered=True),
        "day": pd.to_datetime(["1970-01-03", None, "1969-12-31", "1970-01-01"]),
    }
)


class ArrayOnly:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


def read_column(values):
    return read_table(pd.DataFrame({"x": values}))


def fit_roles(X, weight=None, **parameters):
    table = read_table(X)
    return assign_roles(table, np.ones(table.row_count) if weight is None else weight, **parameters)


def fit_column(values, **parameters):
    columns = fit_roles(pd.DataFrame({"x": values}), **parameters)
    return columns[0] if columns else None


def to_polars(frame):
    return pl.from_pandas(frame).with_columns(pl.col("grade").cast(str).cast(pl.Enum(GRADES)))


def to_string_views(frame):
    table = pa.table(frame)
    return table.set_column(3, "town", table["town"].cast(pa.string_view()))


CONTAINERS = {
    "pandas": lambda X: X,
    "objects": lambda X: X.astype(dict.fromkeys(X.columns.drop("grade"), object)),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow_dtypes": lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    "categories": lambda X: X.astype({"town": pd.CategoricalDtype(["Ely", "Cork", "Ayr"])}),
    "polars": to_polars,
    "polars_categorical": lambda X: to_polars(X).cast({"town": pl.Categorical}),
    "arrow": pa.table,
    "arrow_chunks": lambda X: pa.concat_tables([pa.table(X[:1]), pa.table(X[1:])]),
    "arrow_batch": pa.record_batch,
    "arrow_index": lambda X: pa.table(X.set_axis([7, 3, 9, 1])),
    "arrow_named_index": lambda X: pa.table(X.set_axis(pd.Index(list("abcd"), name="id"))),
    "arrow_string_views": to_string_views,
    "arrow_from_polars": lambda X: to_polars(X).to_arrow(compat_level=pl.CompatLevel.newest()),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_give_identical_encodings(convert):
    X = convert(FRAME)
    table = read_table(X)
    town, grade = fit_roles(X)
    assert table.names == list(FRAME)
    assert table.time_kinds == {5: "date"}
    assert town == Column(3, "town", "factor", ("Ayr", "Cork"), (1 / 3, 2 / 3))
    assert grade == Column(4, "grade", "ordinal", tuple(GRADES), (2 / 3, 0, 1 / 3))
    assert_array_equal(encode_levels(table, town), [1, 0, MISSING, 1])
    assert_array_equal(encode_ranks(table, grade), [2, NAN, 0, 0])
    assert_array_equal(
        encode_numbers(table, np.array([0, 1, 2, 5])).T,
        [[0.5, NAN, 2, -1], [1, 2, NAN, 4], [1, NAN, 0, 1], [2, NAN, -1, 0]],
    )
    assert fit_roles(to_dataframe(X)) == (town, grade)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        ArrayOnly,
        np.ma.masked_invalid,
        lambda X: X.astype(np.float32),
        lambda X: np.where(np.isnan(X), None, X),
        lambda X: np.where(np.isnan(X), "", X.astype(str)),
        lambda X: [[Decimal("1.5"), 0], [pd.NA, "2"]],
    ],
)
def test_array_likes_give_identical_numbers(convert):
    X = np.array([[1.5, 0], [NAN, 2]])
    table = read_table(convert(X))
    assert_array_equal(table.numbers, X, strict=True)
    assert (table.labels, table.names) == ({}, None)


def test_float64_array_is_not_copied():
    X = np.ones((3, 2))
    assert encode_numbers(read_table(X), np.arange(2)) is X


def test_non_string_and_duplicate_column_names():
    table = read_table(pd.DataFrame([[1.0, "a", 2.0]], columns=np.array([5, 0, 5])))
    assert table.names == [5, 0, 5]
    assert [find_column(table, key, "p") for key in (5, 0, 2, -1)] == [0, 1, 2, 2]
    assert find_columns(table, [True, False, True], "p") == {0, 2}
    with pytest.raises(ValueError, match=r"`p` names the column 'a', but X has 3 columns: 5, 0"):
        find_column(table, "a", "p")
    with pytest.raises(ValueError, match="`p` has 1 entries"):
        map_by_index(table, [1], "p")


def test_sparse_frame_stays_sparse():
    dense = pd.DataFrame({"a": [0, 1.5, 0], "b": [0, 0, 2], "c": [True, False, False]})
    X = dense.astype(
        {name: pd.SparseDtype(dtype, dtype.type(0).item()) for name, dtype in dense.dtypes.items()}
    )
    X = X.assign(town=["Ayr", None, "Cork"], text=["0.5", "0", "1"])
    table = read_table(X)
    numbers = encode_numbers(table, np.array([0, 1, 2, 4]))
    assert numbers.format == "csr"
    assert_array_equal(numbers.toarray(), dense.assign(text=[0.5, 0, 1]).astype(float))
    (town,) = fit_roles(X)
    assert_array_equal(encode_levels(table, town), [0, MISSING, 1])


def test_sparse_nan_fill_value_is_missing():
    assert_array_equal(read_column(pd.arrays.SparseArray([1, NAN])).get_column(0), [1, NAN])


def test_wide_sparse_matrix_needs_no_object_per_column():
    X = sparse.eye_array(10, 1_000_000, format="csr")
    indices = np.arange(X.shape[1])
    tracemalloc.start()
    assert fit_roles(X, ordinal_features="auto") == ()
    encode_numbers(read_table(X), indices)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0, np.inf]}), ValueError, "'b'.*infinity.*row 1"),
        (sparse.csr_array([[0, 0], [0, -np.inf]]), ValueError, "'x1'.*infinity.*row 1"),
        (np.array([[1, np.inf]], object), ValueError, "'x1'.*infinity"),
        (np.ones(3), ValueError, "Reshape your data"),
        (["a", "b"], ValueError, "2D"),
        (pl.Series([1.0]), ValueError, "2D"),
        (FRAME[:0], ValueError, "0 sample"),
        (np.ones((3, 0)), ValueError, r"0 feature\(s\)"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": [1j]}), TypeError, "'a'.*complex"),
        (np.array([[None], [{}]]), TypeError, "argument must be a string or a real number"),
        (pl.DataFrame({"a": [[1], [2]]}), TypeError, "'a' holds"),
        (pd.DataFrame({"a": [1.5, "?"]}), ValueError, r"'a' mixes numbers with text such as '\?'"),
        (pd.DataFrame({"a": [datetime.date.min, "tbd"]}), ValueError, "'a' mixes dates with 'tbd'"),
    ],
)
def test_invalid_tables_raise(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


TIMES = pd.Series(pd.to_datetime(["2024-02-29 07:11:13", None, "1960-01-01 00:00:01"]))
DATES = [datetime.date(2024, 2, 1), None, datetime.date(1500, 1, 1)]


@pytest.mark.parametrize(
    "X",
    [
        *(TIMES.dt.as_unit(unit).to_frame() for unit in ("s", "ms", "ns")),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").to_frame(),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(object).to_frame(),
        TIMES.dt.to_period("s").to_frame(),
        TIMES.to_numpy()[:, None],
        pl.DataFrame({"x": pl.from_pandas(TIMES).dt.convert_time_zone("Asia/Tokyo")}),
        pa.table({"x": pa.array(TIMES).cast(pa.timestamp("ms", "Asia/Tokyo"))}),
    ],
)
def test_timestamps_are_utc_days(X):
    table = read_table(X)
    assert table.time_kinds == {0: "date"}
    assert_array_equal(table.get_column(0), [19782 + 25873 / 86400, NAN, -3653 + 1 / 86400])


@pytest.mark.parametrize(
    "X",
    [
        [[date] for date in DATES],
        np.array(DATES, "M8[M]")[:, None],
        pd.DataFrame({"x": pd.PeriodIndex(DATES, freq="M").astype(object)}),
        pl.DataFrame({"x": DATES}),
        pa.table({"x": pa.array(DATES, pa.date64())}),
    ],
)
def test_dates_are_days(X):
    assert_array_equal(read_table(X).get_column(0), [19754, NAN, -171664])


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.DataFrame, pa.table, lambda X: pd.DataFrame(X, dtype=object)]
)
def test_durations_are_days(convert):
    table = read_table(convert({"x": [datetime.timedelta(hours=-36), None]}))
    assert table.time_kinds == {0: "duration"}
    assert_array_equal(table.get_column(0), [-1.5, NAN])


def test_changed_time_kind_raises():
    with pytest.raises(ValueError, match=r"'x' held dates in `fit`, but now holds numbers"):
        check_time_kinds(read_column([1.0]), {0: "date"})
    with pytest.raises(ValueError, match=r"'x' held numbers.*now holds dates"):
        check_time_kinds(read_column(TIMES), {})
    check_time_kinds(read_column(TIMES), {0: "date"})
    check_time_kinds(read_column([None]), {0: "date"})
    check_time_kinds(read_column([pd.NaT]), {})


@pytest.mark.parametrize("decimal_count", [1, 2, 10])
def test_auto_keeps_small_continuous_columns_linear(decimal_count):
    for seed in range(20):
        X = np.random.default_rng(seed).normal(size=(20, 3)).round(decimal_count)
        assert fit_roles(X, ordinal_features="auto") == ()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_auto_selects_repeated_codes(convert):
    X = np.column_stack([np.arange(30) % 4, np.arange(30) % 2, np.arange(30) / 7])
    X[:2] = NAN
    expected = Column(0, "x0", "ordinal", (0, 1, 2, 3), (0.25,) * 4, extrapolates=True)
    assert fit_roles(convert(X), ordinal_features="auto") == (expected,)
    assert not fit_roles(convert(X), ordinal_features=[0])[0].extrapolates
    assert not fit_roles(X, ordinal_features="auto", categories={0: range(4)})[0].extrapolates


def test_auto_skips_dates_and_zero_inflated_measurements():
    assert fit_column(np.arange(30).astype("M8[D]")[:5].repeat(6), ordinal_features="auto") is None
    assert fit_column(np.r_[np.zeros(500), np.arange(12) / 7], ordinal_features="auto") is None


def test_weights_equal_repeated_rows():
    X = pd.DataFrame({"code": [1, 2, 3, 4], "town": ["Ayr", "Cork", "Ayr", "Ely"]})
    weight = np.array([4, 3, 5, 0])
    columns = fit_roles(X, weight, ordinal_features="auto")
    assert columns == fit_roles(X.loc[X.index.repeat(weight)], ordinal_features="auto")
    assert [column.levels for column in columns] == [(1, 2, 3), ("Ayr", "Cork")]


@pytest.mark.parametrize("parameters", [{}, {"group_features": ["x"]}, {"ordinal_features": ["x"]}])
@pytest.mark.parametrize("values", [[None, None], ["", " "], pd.Categorical([None], ["a"])[:1]])
def test_entirely_missing_column_is_numeric(values, parameters):
    values = list(values) if "ordinal_features" in parameters else values
    assert fit_column(values, **parameters) is None
    assert np.isnan(encode_numbers(read_column(values), np.arange(1))).all()


def test_declared_levels_without_rows_get_equal_shares():
    assert fit_column([None], categories={"x": [1, 2]}).shares == (0.5, 0.5)


def test_invalid_roles_raise():
    with pytest.raises(ValueError, match=r"'x'.*no order.*categories"):
        fit_column(GRADES, ordinal_features=["x"])
    with pytest.raises(ValueError, match="both ordinal and a group"):
        fit_column([1, 2], ordinal_features=["x"], group_features=["x"])
    with pytest.raises(ValueError, match="distinct levels"):
        fit_column([1, 2], categories={"x": [1, 1]})
    with pytest.raises(ValueError, match=r"'x' is 2,001.*group_features"):
        fit_column([f"id{index}" for index in range(2001)])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"ordinal_features": ["x"]}, [0, 0.5, 1, 1.5, 2, NAN]),
        ({"ordinal_features": "auto"}, [-1, 0.5, 1, 1.5, 4, NAN]),
        ({"categories": {"x": [40, 20, 10]}}, [2, 1.5, 1, 0.5, 0, NAN]),
    ],
)
def test_ranks_are_interpolated_and_held_or_extrapolated(parameters, expected):
    column = fit_column([10, 20, 40] * 3, **parameters)
    for values in [-5, 15, 20, 30, 70, None], ["-5", "15", "20", "30", "70", ""]:
        assert_allclose(encode_ranks(read_column(values), column), expected)


def test_single_level_keeps_missing_rank():
    column = fit_column([3], ordinal_features=["x"])
    assert_array_equal(encode_ranks(read_column([1, NAN]), column), [0, NAN])


def test_unknown_ordinal_label_raises_only_if_a_row_has_it():
    column = fit_column(GRADES, categories={"x": GRADES})
    table = read_column(pd.Categorical(["High", "Huge"]))
    assert_array_equal(encode_ranks(table.take_rows(np.array([0])), column), [2])
    with pytest.raises(ValueError, match=r"'x'.*'Huge'.*'Low', 'Medium', 'High'"):
        encode_ranks(table, column)


@pytest.mark.parametrize(
    "parameters", [{}, {"group_features": ["x"]}, {"categories": {"x": ["North", COMPOSED]}}]
)
def test_label_variants_match_in_predict(parameters):
    column = fit_column(["North", COMPOSED], **parameters)
    encode = encode_ranks if column.role == "ordinal" else encode_levels
    variants = ["north", "North ", "\ufeffNORTH\u00a0", DECOMPOSED, DECOMPOSED.upper()]
    assert_array_equal(encode(read_column(variants), column), [0, 0, 0, 1, 1])


def test_exact_match_comes_first_and_ambiguous_label_is_unseen():
    column = fit_column(pd.Categorical(["Ab3", "aB3", "aB3 "]))
    indices = encode_levels(read_column(["Ab3", "aB3", "aB3 ", " Ab3", "ab3"]), column)
    assert_array_equal(indices[:4], [0, 1, 2, 0])
    assert indices[4] < MISSING


@pytest.mark.parametrize("parameters", [{}, {"group_features": ["x"]}])
def test_label_variants_in_fit(parameters):
    values = ["North ", DECOMPOSED, "North", COMPOSED, " North"]
    column = fit_column(values, **parameters)
    assert column.levels == ("North", COMPOSED)
    assert_array_equal(encode_levels(read_column(values), column), [0, 1, 0, 1, 0])
    with pytest.raises(ValueError, match=r"'x'.*'North' and 'north'.*categorical"):
        fit_column(["north", "North"], **parameters)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_blank_text_is_missing(dtype):
    values = pd.Series(["a", "", " \t", None, "b"], dtype=dtype)
    assert_array_equal(encode_levels(read_column(values), fit_column(values)), [0, -1, -1, -1, 1])


def test_unseen_label_code_depends_only_on_column_and_label():
    column = fit_column(["Ayr"], group_features=["x"])
    indices = encode_levels(read_column(["Bath", "Ely", " ELY"]), column)
    assert indices.dtype == np.int64
    assert indices[0] != indices[1] == indices[2] == -2 - zlib.crc32(b"0 ely")


def test_numbers_match_their_text():
    column = fit_column(["0", "1", "2", "3+"])
    assert_array_equal(encode_levels(read_column([2, 0]), column), [2, 0])
    assert encode_levels(read_column(["02"]), column)[0] < MISSING
    with pytest.raises(ValueError, match=r"'x' had labels such as 'Ayr'.*now has 7"):
        encode_levels(read_column([7]), fit_column(["Ayr"]))
    with pytest.raises(ValueError, match=r"'x' had labels such as 7.*now has 'Ayr'"):
        encode_levels(read_column(["Ayr"]), fit_column([7], group_features=["x"]))


@pytest.mark.parametrize("dtypes", [(np.float64, np.float32), (np.float32, np.float64)])
def test_fractional_levels_survive_float32(dtypes):
    before, after = (np.array([0.1, 0.7, 1000.3], dtype) for dtype in dtypes)
    group = fit_column(before, group_features=["x"])
    ordinal = fit_column(before.repeat(3), ordinal_features="auto")
    assert_array_equal(encode_levels(read_column(after), group), [0, 1, 2])
    assert_array_equal(encode_ranks(read_column(after), ordinal), [0, 1, 2])
    unseen = [encode_levels(read_column(np.array([0.3], dtype)), group) for dtype in dtypes]
    assert unseen[0] == unseen[1] < MISSING


def test_neighboring_identifiers_stay_distinct():
    column = fit_column([2**24 + 1, 1e6 + 0.001], group_features=["x"])
    assert (encode_levels(read_column([2**24, 1e6 + 0.002]), column) < MISSING).all()
    identifiers = [2**60, 2**60 + 1]
    for X in (
        np.array(identifiers)[:, None],
        pd.DataFrame({"x": identifiers}),
        pd.DataFrame({"x": pd.array([*identifiers, None], "Int64")}),
        pl.DataFrame({"x": [*identifiers, None]}),
        pa.table({"x": [*identifiers, None]}),
    ):
        assert fit_roles(X, group_features=[0])[0].levels == tuple(identifiers)
        assert fit_roles(X) == ()
        assert encode_numbers(read_table(X), np.arange(1))[0, 0] == 2.0**60


MEASUREMENTS = [f"{value:.2f}" for value in np.linspace(1, 9, 40)]


@pytest.mark.parametrize("cell", ["?", "#DIV/0!", "n/a", "-", "unknown", "<0.1", "1,200.50", "2,5"])
def test_numeric_column_with_one_text_cell_raises(cell):
    for count in 8, 40:
        with pytest.raises(ValueError, match=r"'x' looks numeric.*na_values") as error:
            fit_column([*MEASUREMENTS[:count], cell])
        assert repr(cell) in str(error.value)


@pytest.mark.parametrize(
    "cell",
    [
        *["?", "#N/A", "1,200", "1.200,5", "1\u202f200", "1'200", "1,20,000", "0,5", "\u22123"],
        *["$5", "-$5.50", "5 €", "EUR 5", "(5.00)", "12%", "12,5 %"],
    ],
)
def test_repeated_codes_with_placeholder_or_formatting_raise(cell):
    with pytest.raises(ValueError, match="'x' looks numeric"):
        fit_column(["1", "2", cell] * 10)


def test_file_read_with_wrong_separator_raises():
    with pytest.raises(ValueError, match=r"'size;town'.*'1;Ayr'.*sep=';'"):
        fit_roles(pd.DataFrame({"size;town": ["1;Ayr", "2;Cork"]}))


def test_numbers_with_units_raise():
    with pytest.raises(ValueError, match=r"'x' looks numeric.*'1.00 kg'"):
        fit_column([f"{value} kg" for value in MEASUREMENTS])


@pytest.mark.parametrize(
    "pattern",
    [
        *["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y"],
        *["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m", "%b %Y", "%H:%M"],
    ],
)
def test_dates_as_text_raise(pattern):
    values = pd.date_range("2020-01-01", periods=30, freq="1001h").strftime(pattern).tolist()
    with pytest.raises(ValueError, match=r"'x' holds dates.*to_datetime") as error:
        fit_column(values)
    assert repr(values[0]) in str(error.value)


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3+"],
        ["1", "2", "3"],
        ["1", "2", "3", "4", "5", "unknown"],
        ["1st", "2nd", "3rd"],
        ["area_code_415", "area_code_510"],
        ["1. White", "2. Black"],
        ["18-24", "25-34", "65+", "?"],
        ["(0, 5]", "(5, 10]"],
        ["2010-11", "2011-12"],
        ["$", "$$", "+", "-"],
        ["36 months", "60 months"],
        ["May", "June"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEF"],
    ],
)
def test_label_columns_are_factors(labels):
    assert fit_column(labels * 3).levels == tuple(sorted(labels))


def test_clean_numbers_as_text():
    assert fit_column(MEASUREMENTS) is None
    numbers = encode_numbers(read_column(MEASUREMENTS), np.arange(1))
    assert_array_equal(numbers[:, 0], np.array(MEASUREMENTS, float))
    with pytest.raises(ValueError, match=r"'x' should hold finite numbers, but has '\?'"):
        encode_numbers(read_column(["1", "?"]), np.arange(1))


def test_whole_numbers_as_text_need_a_declared_role():
    zip_codes = [f"{code:05}" for code in range(2100, 2150)]
    with pytest.raises(ValueError, match=r"'x'.*'02100'.*to_numeric.*group_features"):
        fit_column(zip_codes)
    for column in (
        fit_column(zip_codes, group_features=["x"]),
        fit_column(zip_codes, categories={"x": zip_codes}),
        fit_column(pd.Categorical(zip_codes)),
    ):
        assert column.levels == tuple(zip_codes)


ORDERED = pd.Series(pd.Categorical(["High", "Low"], GRADES, ordered=True), name="y")


@pytest.mark.parametrize(
    "y",
    [
        ORDERED,
        ORDERED.array,
        ORDERED.to_frame(),
        pa.array(ORDERED),
        pa.chunked_array([pa.array(ORDERED)]),
        pa.table(ORDERED.set_axis([5, 2]).to_frame()),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(ORDERED))),
        pl.Series(["High", "Low"], dtype=pl.Enum(GRADES)),
        pl.Series(["High", "Low"], dtype=pl.Enum(GRADES)).to_frame(),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_ordered_target_keeps_its_order(y):
    assert get_declared_order(y) == GRADES
    assert read_target(y, 2).tolist() == ["High", "Low"]


@pytest.mark.parametrize(
    "y", [[1, 2], ArrayOnly([1, 2]), pd.array([1, 2]), pl.Series([1, 2]), np.array([1, 2], object)]
)
def test_integer_target_keeps_its_dtype(y):
    assert get_declared_order(y) is None
    assert_array_equal(read_target(y, 2), np.array([1, 2]), strict=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1], "2 rows but y has 1"),
        (["a", NAN], "NaN.*row 1"),
        (["a", ""], "NaN.*row 1"),
        (pd.array([True, None]), "NaN.*row 1"),
        (pa.array(["a", None]).dictionary_encode(), "NaN.*row 1"),
        ([np.inf, 1], "infinity.*row 0"),
    ],
)
def test_invalid_target_raises(y, message):
    with pytest.raises(ValueError, match=message):
        read_target(y, 2)


def test_weights_are_validated():
    for weight in 2, [2, 2], pl.Series([2, 2]), pa.array([2, 2]), ArrayOnly([2, 2]):
        assert_array_equal(read_weights(weight, 2), [2.0, 2.0])
    for weight, message in ([1], "shape"), ([1, -1], "negative"), ([0, 0], "zero"):
        with pytest.raises(ValueError, match=message):
            read_weights(weight, 2)


@pytest.mark.parametrize(
    ("membership", "directory", "file_name", "unlimited"),
    [
        ("0::/user/job/task", ".", "memory.max", "max"),
        ("5:cpu:/\n4:memory:/user/job/task\n0::/", "memory", "memory.limit_in_bytes", 2**63),
    ],
)
def test_ancestor_cgroup_limit_applies(
    tmp_path, monkeypatch, membership, directory, file_name, unlimited
):
    task = tmp_path / directory / "user" / "job" / "task"
    task.mkdir(parents=True)
    (task / file_name).write_text(f"{unlimited}\n")
    (task.parent / file_name).write_text(f"{10**8}\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert limits.get_available_memory() < 10**8
    with pytest.raises(ValueError, match=r"0\.2 GB of memory.*GB is available\. Use fewer rows"):
        limits.check_memory(25e6, "Use fewer rows.")
