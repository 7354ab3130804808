//! From latitude and longitude to row and column.

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::geometry::{mean_incidence, read_floats};
use super::project::Project;
use crate::inversion::attributes::Attributes;
use crate::inversion::tiles::pieces;

/// Pixels read at once.
const BAND: usize = 1 << 20;

/// Northing and easting on WGS 84, by Krüger's series, which is good to a millimetre.
fn utm([latitude, longitude]: [f64; 2], zone: f64, is_south: bool) -> [f64; 2] {
    const FLATTENING: f64 = 1.0 / 298.257_223_563;
    const SCALED_RADIUS: f64 = 0.9996 * 6_378_137.0;
    let n = FLATTENING / (2.0 - FLATTENING);
    let eccentricity = 2.0 * n.sqrt() / (1.0 + n);
    let sine = latitude.to_radians().sin();
    let conformal = (sine.atanh() - eccentricity * (eccentricity * sine).atanh()).sinh();
    let from_meridian = (longitude - (6.0 * zone - 183.0)).to_radians();
    let along = conformal.atan2(from_meridian.cos());
    let across = (from_meridian.sin() / conformal.hypot(1.0)).atanh();
    let terms = [
        (2.0, n / 2.0 - 2.0 * n * n / 3.0 + 5.0 * n.powi(3) / 16.0),
        (4.0, 13.0 * n * n / 48.0 - 3.0 * n.powi(3) / 5.0),
        (6.0, 61.0 * n.powi(3) / 240.0),
    ];
    let mut north = along;
    let mut east = across;
    for (order, size) in terms {
        north += size * (order * along).sin() * (order * across).cosh();
        east += size * (order * along).cos() * (order * across).sinh();
    }
    let metres = SCALED_RADIUS / (1.0 + n) * (1.0 + n * n / 4.0);
    [metres * north + if is_south { 1e7 } else { 0.0 }, metres * east + 5e5]
}

/// A point's fractional row and column in a map of this width.
fn on_map(attributes: &Attributes, mut point: [f64; 2], width: usize) -> Result<[f64; 2]> {
    let step = |name| attributes.number(name, "a number other than 0", |x| x != 0.0);
    let [first_x, step_x] = [attributes.any("X_FIRST")?, step("X_STEP")?];
    let column = |x: f64| (x - first_x) / step_x;
    if !attributes.has("UTM_ZONE") {
        let turns = [0.0, 360.0, -360.0].map(|turn| point[1] + turn);
        let is_inside = |x: &f64| (-0.01..width as f64).contains(&column(*x));
        point[1] = turns.into_iter().find(is_inside).unwrap_or(point[1]);
    } else if point[0].abs() <= 90.0 && point[1].abs() <= 360.0 {
        let name = attributes.get("UTM_ZONE")?.to_uppercase();
        let zone = name.strip_suffix(['N', 'S']).and_then(|zone| zone.parse::<u8>().ok());
        let zone =
            zone.with_context(|| format!("attribute UTM_ZONE is {name:?}; expected one like 11N"))?;
        point = utm(point, zone.into(), name.ends_with('S'));
    }
    Ok([(point[0] - attributes.any("Y_FIRST")?) / step("Y_STEP")?, column(point[1])])
}

/// The mean row and column of the pixels near a point.
fn among_pixels(
    project: &Project,
    tables: [&Dataset; 2],
    point: [f64; 2],
    cx: &Context,
) -> Result<[f64; 2]> {
    let attributes = &project.stack.attributes;
    let [length, width] = project.stack.image();
    let radius = attributes.earth_radius()?;
    let mut along = attributes.positive("AZIMUTH_PIXEL_SIZE")?;
    if attributes.get("PROCESSOR").is_ok_and(|name| matches!(name, "isce" | "roipac")) {
        along *= radius / (radius + attributes.any("HEIGHT")?);
    }
    let across =
        attributes.positive("RANGE_PIXEL_SIZE")? / mean_incidence(attributes, width)?.sin();
    let pixel =
        [along, across / point[0].to_radians().cos()].map(|size| (size / radius).to_degrees());
    for reach in [4.0, 8.0, 16.0] {
        let mut sums = [0, 0];
        let mut count = 0;
        for rows in pieces(length, BAND.div_ceil(width)) {
            let [latitudes, longitudes] =
                tables.map(|table| read_floats(table, &[rows.clone(), 0..width], cx));
            let (latitudes, longitudes) = (latitudes?, longitudes?);
            let places = latitudes.as_slice::<f32>()?.iter().zip(longitudes.as_slice::<f32>()?);
            let is_near =
                |axis: usize, own: f32| (f64::from(own) - point[axis]).abs() <= reach * pixel[axis];
            for (index, (&latitude, &longitude)) in places.enumerate() {
                if is_near(0, latitude) && is_near(1, longitude) {
                    sums[0] += rows.start + index / width;
                    sums[1] += index % width;
                    count += 1;
                }
            }
        }
        if count > 0 {
            return Ok(sums.map(|sum| (sum / count) as f64));
        }
    }
    bail!("no pixel of {} lies near {point:?}", tables[0])
}

/// What the tables of `geometryGeo.h5` give at a point.
fn by_table(project: &Project, point: [f64; 2], cx: &Context) -> Result<[f64; 2]> {
    let path = project.input("geometryGeo.h5");
    let file = File::open(&path, cx).context("the geometry has no latitude and longitude")?;
    let tables = [("azimuthCoord", "SUBSET_YMIN"), ("rangeCoord", "SUBSET_XMIN")];
    let [row, column] = tables.map(|(name, subset)| {
        let table = file.dataset(name)?;
        let &[length, width] = table.shape() else { bail!("{table} is not an image") };
        let [y, x] = on_map(&Attributes::read(&file, cx)?, point, width)?.map(f64::round_ties_even);
        let is_inside = (0.0..length as f64).contains(&y) && (0.0..width as f64).contains(&x);
        ensure!(is_inside, "{point:?} lies outside {table}");
        let (y, x) = (y as usize, x as usize);
        let value = read_floats(&table, &[y..y + 1, x..x + 1], cx)?.as_slice::<f32>()?[0];
        ensure!(value.is_finite(), "{table} is {value} at {point:?}");
        let attributes = &project.stack.attributes;
        let first = if attributes.has(subset) { attributes.any(subset)? } else { 0.0 };
        Ok(f64::from(value).round_ties_even() - first)
    });
    Ok([row?, column?])
}

/// The row and column of a latitude and longitude. They may lie outside the image.
pub(super) fn pixel_at(project: &Project, point: [f64; 2], cx: &Context) -> Result<[f64; 2]> {
    let stack = &project.stack;
    match (&project.geometry.latitude, &project.geometry.longitude) {
        _ if project.is_geocoded() => {
            let place = on_map(&stack.attributes, point, stack.image()[1])?;
            Ok(place.map(|index| (index + 0.01).floor()))
        }
        (Some(latitude), Some(longitude)) => {
            among_pixels(project, [latitude, longitude], point, cx)
        }
        _ => by_table(project, point, cx),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn utm_agrees_with_proj() {
        for (point, zone, is_south, expected) in UTM_POINTS {
            let found = super::utm(point, zone, is_south);
            assert!((found[0] - expected[0]).hypot(found[1] - expected[1]) < 0.02, "{found:?}");
        }
    }

    const UTM_POINTS: [([f64; 2], f64, bool, [f64; 2]); 2] = [
        ([35.39, -117.68], 11.0, false, [3_916_506.22, 438_244.25]),
        ([-48.25, 114.3], 50.0, true, [4_652_388.29, 299_575.47]),
    ];
}
