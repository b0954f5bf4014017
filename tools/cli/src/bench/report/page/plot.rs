//! One plot as SVG, with a line for each route and measure.

use std::error::Error;
use std::io;

use html_escape::encode_double_quoted_attribute;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::axis::Axis;
use crate::bench::report::plan::Route;
use crate::bench::report::rows::{Row, Status};

/// A plot is about as wide as a phone's screen, so that its text is not scaled down there.
const SIZE: (u32, u32) = (360, 270);
/// The colour of text and grid lines. The style sheet replaces it, to suit a light or a dark page.
const INK: RGBColor = RGBColor(128, 128, 128);

pub(super) type Measure = fn(&Row) -> Option<f64>;

pub(super) struct Plot<'a> {
    pub(super) title: String,
    pub(super) rows: Vec<&'a Row>,
    pub(super) x: Axis,
    pub(super) x_title: &'static str,
    pub(super) y: Axis,
    pub(super) solid: Measure,
    pub(super) dashed: Option<Measure>,
}

impl Plot<'_> {
    pub(super) fn html(&self) -> io::Result<String> {
        let mut svg = String::new();
        let drawn = self.draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area());
        drawn.map_err(|error| io::Error::other(error.to_string()))?;
        let title = encode_double_quoted_attribute(&self.title);
        let svg = svg.replacen("<svg", &format!(r#"<svg role="img" aria-label="{title}""#), 1);
        Ok(format!("<figure><figcaption>{title}</figcaption>\n{svg}</figure>\n"))
    }

    fn draw(&self, area: DrawingArea<SVGBackend<'_>, Shift>) -> Result<(), Box<dyn Error>> {
        let mut builder = ChartBuilder::on(&area);
        builder.margin(4).margin_right(14).x_label_area_size(40).y_label_area_size(48);
        let mut chart = builder.build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().bold_line_style(INK).axis_style(TRANSPARENT);
        mesh.set_all_tick_mark_size(2).label_style(("sans-serif", 15).into_font().color(&INK));
        mesh.x_desc(self.x_title).draw()?;
        for route in Route::ALL {
            let colour = colour(route);
            let mark = |at, radius| {
                EmptyElement::at(at) + Polygon::new(corners(route, radius), colour.filled())
            };
            for segment in self.dashed.iter().flat_map(|&measure| self.segments(route, measure)) {
                chart.draw_series(DashedLineSeries::new(segment.clone(), 4, 3, colour.into()))?;
                chart.draw_series(segment.into_iter().map(|at| mark(at, 2)))?;
            }
            for segment in self.segments(route, self.solid) {
                chart.draw_series(LineSeries::new(segment.clone(), colour.stroke_width(2)))?;
                chart.draw_series(segment.into_iter().map(|at| mark(at, 4)))?;
            }
        }
        let lossy = self.rows.iter().filter(|row| row.status == Status::Lost);
        let rings = lossy.filter_map(|row| Some((row.variable(), (self.solid)(row)?)));
        chart.draw_series(rings.map(|at| Circle::new(at, 8, RED.stroke_width(2))))?;
        Ok(area.present()?)
    }

    /// The unbroken parts of a route's line. A line across a missing figure would suggest that there is one.
    fn segments(&self, route: Route, measure: Measure) -> Vec<Vec<(f64, f64)>> {
        let rows = self.rows.iter().filter(|row| row.route == route);
        let points = Vec::from_iter(rows.map(|row| measure(row).map(|y| (row.variable(), y))));
        let segments = points.split(Option::is_none).filter(|segment| !segment.is_empty());
        segments.map(|segment| segment.iter().flatten().copied().collect()).collect()
    }
}

/// The colours are from Okabe and Ito's palette, and colour-blind readers can tell them apart.
fn colour(route: Route) -> RGBColor {
    match route {
        Route::Direct => RGBColor(0, 114, 178),
        Route::Broker => RGBColor(230, 159, 0),
        Route::Multicast => RGBColor(0, 158, 115),
    }
}

/// The corners of a route's mark. Each route has its own shape, for a page that is printed in grey.
fn corners(route: Route, radius: i32) -> Vec<(i32, i32)> {
    let (inner, outer) = (radius * 7 / 8, radius + 1);
    match route {
        Route::Direct => vec![(0, -outer), (outer, 0), (0, outer), (-outer, 0)],
        Route::Broker => vec![(-inner, -inner), (inner, -inner), (inner, inner), (-inner, inner)],
        Route::Multicast => vec![(0, -outer), (outer, inner), (-outer, inner)],
    }
}

/// The HTML of a route's line and mark, followed by its name.
pub(super) fn key(route: Route) -> String {
    let (RGBColor(red, green, blue), name) = (colour(route), route.name());
    let points: String = corners(route, 4).iter().map(|(x, y)| format!("{x},{y} ")).collect();
    format!(
        r#"<svg class="key" viewBox="-11 -6 22 12" aria-hidden="true" fill="rgb({red} {green} {blue})"><path d="M-11-1h22v2h-22z"/><polygon points="{points}"/></svg>{name}"#
    )
}
