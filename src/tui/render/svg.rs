//! A picture of the console as SVG. Lines and blocks are drawn as shapes, so that they join
//! whatever font the viewer has.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};

use super::fallback::rgb;
use super::format::width;
use crate::model::text::printable;

const WIDTH: usize = 9;
const HEIGHT: usize = 18;
const MARGIN: usize = 12;
/// What stands for the terminal's own colours.
const BACKGROUND: [u8; 3] = [0x14, 0x17, 0x1f];
const FOREGROUND: [u8; 3] = [0xd8, 0xde, 0xe9];

fn hex([r, g, b]: [u8; 3]) -> String {
    format!("#{r:02x}{g:02x}{b:02x}")
}

/// Foreground, background and boldness.
type CellStyle = ([u8; 3], [u8; 3], bool);

fn style(cell: &Cell) -> CellStyle {
    let (fg, bg) = (rgb(cell.fg).unwrap_or(FOREGROUND), rgb(cell.bg).unwrap_or(BACKGROUND));
    let (fg, bg) = if cell.modifier.contains(Modifier::REVERSED) { (bg, fg) } else { (fg, bg) };
    (fg, bg, cell.modifier.contains(Modifier::BOLD))
}

/// The path of `count` cells of a symbol from the top left corner, and its stroke's width, or 0 to fill it.
fn shape(symbol: &str, count: usize) -> Option<(String, f32)> {
    let length = count * WIDTH;
    if let Some(bits) = symbol.chars().next().and_then(|c| u32::from(c).checked_sub(0x2800)).filter(|&bits| bits < 256)
    {
        // Each dot is a stroke as long as it is wide.
        const PLACES: [(f32, f32); 8] =
            [(0., 0.), (0., 1.), (0., 2.), (1., 0.), (1., 1.), (1., 2.), (0., 3.), (1., 3.)];
        let (mut path, mut pen) = (String::new(), (0.0, 0.0));
        for cell in 0..count {
            for (_, (x, y)) in PLACES.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1) {
                let to = ((cell * WIDTH) as f32 + 1.0 + x * 4.5, 2.5 + y * 4.5);
                let _ = write!(path, "m{} {}h2.5", to.0 - pen.0, to.1 - pen.1);
                pen = (to.0 + 2.5, to.1);
            }
        }
        return Some((path, 2.5));
    }
    let (path, stroke) = match symbol {
        "─" => return Some((format!("m0 9.5h{length}"), 1.0)),
        "━" => return Some((format!("m0 9.5h{length}"), 3.0)),
        "█" => return Some((format!("m0 0h{length}v18h-{length}z"), 0.0)),
        "▊" => ("m0 0h7v18h-7z", 0.0),
        "■" => ("m1 5h7v8h-7z", 0.0),
        "│" => ("m4.5 0v18", 1.0),
        "┃" => ("m4.5 0v18", 3.0),
        "╭" => ("m9 9.5q-4.5 0-4.5 4.5v4", 1.0),
        "╮" => ("m0 9.5q4.5 0 4.5 4.5v4", 1.0),
        "╰" => ("m9 9.5q-4.5 0-4.5-4.5v-5", 1.0),
        "╯" => ("m0 9.5q4.5 0 4.5-4.5v-5", 1.0),
        "├" => ("m4.5 0v18m0-8.5h4.5", 1.0),
        "┤" => ("m4.5 0v18m0-8.5h-4.5", 1.0),
        "┬" => ("m0 9.5h9m-4.5 0v8.5", 1.0),
        "┴" => ("m0 9.5h9m-4.5 0v-9.5", 1.0),
        _ => return None,
    };
    Some((path.into(), stroke))
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// How many cells from the start of `cells` are drawn as one element.
fn run_length(cells: &[Cell]) -> usize {
    let first = cells[0].symbol();
    let alike = cells.iter().take_while(|cell| style(cell) == style(&cells[0]));
    if matches!(first, " " | "─" | "━" | "█" | "⣿" | "⣀") {
        return alike.take_while(|cell| cell.symbol() == first).count();
    }
    let blank = |at: usize| cells.get(at).is_none_or(|cell| cell.symbol() == " " || !cell.symbol().is_ascii());
    // Words with single spaces between them stay together, so that they can be searched for.
    let in_text = |(at, cell): &(usize, &Cell)| cell.symbol().is_ascii() && !(blank(*at) && blank(at + 1));
    alike.enumerate().take_while(in_text).count().max(width(first).into()).clamp(1, cells.len())
}

/// A margin of `margin_colour` surrounds the cells.
pub fn write(buffer: &Buffer, margin_colour: Color) -> String {
    let columns = usize::from(buffer.area.width);
    let (wide, tall) = (columns * WIDTH + 2 * MARGIN, usize::from(buffer.area.height) * HEIGHT + 2 * MARGIN);
    let background = rgb(margin_colour).unwrap_or(BACKGROUND);
    let (mut backgrounds, mut figures) = (String::new(), String::new());
    for (row, cells) in buffer.content.chunks(columns.max(1)).enumerate() {
        let (y, mut x) = (MARGIN + row * HEIGHT, MARGIN);
        for run in cells.chunk_by(|one, other| style(one).1 == style(other).1) {
            let (length, colour) = (run.len() * WIDTH, style(&run[0]).1);
            if colour != background {
                let _ = writeln!(
                    backgrounds,
                    r#"<path d="M{x} {y}h{length}v{HEIGHT}h-{length}z" fill="{}"/>"#,
                    hex(colour)
                );
            }
            x += length;
        }
        let mut column = 0;
        while column < cells.len() {
            let run = &cells[column..column + run_length(&cells[column..])];
            let (x, (colour, _, bold), symbol) = (MARGIN + column * WIDTH, style(&run[0]), run[0].symbol());
            let (colour, weight) = (hex(colour), if bold { r#" font-weight="bold""# } else { "" });
            column += run.len();
            if run[0].modifier.contains(Modifier::UNDERLINED) {
                let _ =
                    writeln!(figures, r#"<path d="M{x} {}h{}" stroke="{colour}"/>"#, y + HEIGHT - 1, run.len() * WIDTH);
            }
            let _ = match shape(symbol, run.len()) {
                None if symbol == " " => Ok(()),
                Some((path, 0.0)) => writeln!(figures, r#"<path d="M{x} {y}{path}" fill="{colour}"/>"#),
                Some((path, stroke)) => {
                    writeln!(figures, r#"<path d="M{x} {y}{path}" stroke="{colour}" stroke-width="{stroke}"/>"#)
                }
                None => {
                    let text = escaped(run.iter().map(Cell::symbol).collect::<String>().trim_end());
                    let (base, length) = (y + 14, run.len() * WIDTH);
                    writeln!(
                        figures,
                        r#"<text x="{x}" y="{base}" textLength="{length}" fill="{colour}"{weight}>{text}</text>"#
                    )
                }
            };
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{wide}\" height=\"{tall}\" viewBox=\"0 0 {wide} {tall}\" \
         font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\" font-size=\"15\" fill=\"none\">\n\
         <title>gpudeck</title>\n<rect width=\"{wide}\" height=\"{tall}\" rx=\"8\" fill=\"{}\"/>\n{backgrounds}{figures}</svg>\n",
        hex(background)
    )
}
