import pytest
import xarray as xr

from tests.fields.records import annual, no_computing
from xforced import InputError
from xforced.fields import anomaly, conversion_factor, identify_quantity


def labelled(name, coords=None, **attrs):
    data = annual([1950, 1951, 1952]).assign_coords(coords).assign_attrs(attrs)
    data.name = name
    return data


def level(name, value, units):
    return {name: xr.Variable((), value, {"units": units})}


@pytest.mark.parametrize(
    "data",
    [
        *(labelled(name) for name in ("tas", "tos", "sst", "t2m", "TREFHT", "TS", "tempanomaly", "tas_anom")),
        *(
            labelled(None, units=units)
            for units in ("K", "kelvin", "degC", "°C", "deg_C", "degrees Celsius", "C")
        ),
        labelled("st", standard_name="surface_temperature"),
        labelled("st", long_name="Air Surface Temperature"),
        labelled("T", units="K", long_name="Temperature (2m)"),
        labelled("t2m", units="K", standard_name="unknown"),
        labelled("tas", level("height", 2, "m"), units="K", standard_name="air_temperature"),
        labelled("tas", units="K", long_name="GISTEMP v3 (1200 km) anomaly"),
        labelled("tas", units="K", standard_name="precipitation_flux"),
        labelled("tas", level("height", 490, "m"), units="K"),
        labelled("sst", {"lev": 0.0}, units="degree_C"),
        labelled(
            "thetao", level("lev", 5, "m"), units="degC", standard_name="sea_water_potential_temperature"
        ),
        labelled("TEMP", level("z_t", 500, "centimeters"), units="degC", long_name="Potential Temperature"),
        labelled("tas_mean", units="K", standard_name="air_temperature_anomaly"),
    ],
)
def test_surface_temperatures(data):
    with no_computing():
        quantity = identify_quantity(data.chunk())
    assert quantity.name == identify_quantity(anomaly(data)).name == "surface_temperature"
    assert conversion_factor(quantity.units, "K") == 1


@pytest.mark.parametrize(
    "data",
    [
        labelled("pr"),
        labelled("pr", units="K"),
        labelled("tas", units="mm/day"),
        labelled("ps", units="Pa"),
        labelled("ta", units="K", standard_name="air_temperature"),
        labelled("T850", units="K"),
        labelled("T", units="K", long_name="Temperature at 850 mbar pressure surface"),
        labelled("air", level("level", 500, "millibar"), units="degK"),
        labelled("T", units="K").expand_dims(lev=[3.6, 992.5]),
        labelled("thetao", units="degC"),
        labelled("temp", level("depth", 1000, "m"), units="degC"),
        labelled("d2m", units="K", long_name="2 metre dewpoint temperature"),
        labelled("x", units="K", standard_name="soil_temperature"),
        labelled("slope", units="K K-1", standard_name="surface_temperature"),
    ],
)
def test_other_quantities_are_refused(data):
    for field in (data, anomaly(data)):
        with pytest.raises(InputError, match="trained on surface temperature"):
            identify_quantity(field).require("surface_temperature")


def test_with_no_evidence_the_error_names_the_attribute():
    with pytest.raises(InputError, match="Nothing shows.*standard_name"):
        identify_quantity(labelled(None)).require("surface_temperature")


def test_other_quantities_have_one_name():
    for data in (labelled("pr"), labelled("x", standard_name="precipitation_flux"), labelled("PRECT")):
        assert identify_quantity(anomaly(data)).name == "precipitation"
    assert identify_quantity(labelled("msl", units="millibars")) == ("sea_level_pressure", "hPa")
    assert identify_quantity(anomaly(labelled("uas", standard_name="eastward_wind"))).name == "eastward_wind"


def test_conversions():
    assert conversion_factor("kg m**-2 s**-1", "mm/day") == pytest.approx(86400)
    assert conversion_factor("hPa", "Pa") == 100
    assert conversion_factor("degF", "K") == pytest.approx(5 / 9)
    assert conversion_factor("W m-2", "W m^-2") == 1
    for pair in (("K", "Pa"), ("mm", "mm/day"), ("", "K"), ("mW m-2", "MW m-2")):
        with pytest.raises(InputError, match="cannot be converted"):
            conversion_factor(*pair)


def test_the_advice_in_the_error_works():
    lowest = labelled("T", level("lev", 992.5, "hPa"), units="K")
    with pytest.raises(InputError, match="set its standard_name attribute to 'surface_temperature'"):
        identify_quantity(lowest).require("surface_temperature")
    assert (
        identify_quantity(lowest.assign_attrs(standard_name="surface_temperature")).name
        == "surface_temperature"
    )


@pytest.mark.parametrize("units", ["degF", "delta_degF"])
def test_pint_quantities_keep_their_units(units):
    pint = pytest.importorskip("pint")
    data = labelled("tas")
    result = anomaly(data.copy(data=pint.Quantity(data.values, units)))
    xr.testing.assert_equal(result, anomaly(data))
    assert identify_quantity(result) == ("surface_temperature", "degF")
