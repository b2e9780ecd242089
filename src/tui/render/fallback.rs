//! What a plainer terminal gets. Views draw in full colour and Unicode; one pass over the finished
//! picture brings the picture down to what the terminal has.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    None,
    Sixteen,
    Indexed,
    True,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub depth: Depth,
    pub ascii: bool,
}

const SIXTEEN: [(Color, u32); 16] = [
    (Color::Black, 0x000000),
    (Color::Red, 0xcd3131),
    (Color::Green, 0x0dbc79),
    (Color::Yellow, 0xd5b510),
    (Color::Blue, 0x2472c8),
    (Color::Magenta, 0xbc3fbc),
    (Color::Cyan, 0x11a8cd),
    (Color::Gray, 0xcccccc),
    (Color::DarkGray, 0x808080),
    (Color::LightRed, 0xf14c4c),
    (Color::LightGreen, 0x23d18b),
    (Color::LightYellow, 0xf5f543),
    (Color::LightBlue, 0x3b8eea),
    (Color::LightMagenta, 0xd670d6),
    (Color::LightCyan, 0x29b8db),
    (Color::White, 0xffffff),
];

/// The levels of the 6×6×6 cube in the 256-colour palette.
const CUBE: [u8; 6] = [0, 95, 135, 175, 215, 255];

/// `None` for the terminal's own default.
pub fn rgb(colour: Color) -> Option<[u8; 3]> {
    match colour {
        Color::Rgb(r, g, b) => Some([r, g, b]),
        Color::Indexed(index @ 0..16) => rgb(SIXTEEN[usize::from(index)].0),
        Color::Indexed(index @ 16..232) => Some([36, 6, 1].map(|step| CUBE[usize::from((index - 16) / step % 6)])),
        Color::Indexed(index) => Some([8 + 10 * (index - 232); 3]),
        named => {
            let [_, r, g, b] = SIXTEEN.iter().find(|(known, _)| *known == named)?.1.to_be_bytes();
            Some([r, g, b])
        }
    }
}

fn indexed(parts: [u8; 3]) -> Color {
    let level = |part: u8| if part < 48 { 0 } else { (part.max(75) - 35) / 40 };
    let cube = 16 + 36 * level(parts[0]) + 6 * level(parts[1]) + level(parts[2]);
    let grey = 232 + (parts[1].saturating_sub(3) / 10).min(23);
    let distance = |index| -> u32 {
        let near = rgb(Color::Indexed(index)).unwrap_or_default();
        near.iter().zip(parts).map(|(near, part)| u32::from(near.abs_diff(part)).pow(2)).sum()
    };
    Color::Indexed(if distance(grey) < distance(cube) { grey } else { cube })
}

/// Keeps the hue rather than the distance, since each terminal has its own sixteen.
fn named(parts: [u8; 3]) -> Color {
    let (low, high) = parts.iter().fold((255, 0), |(low, high), &part| (part.min(low), part.max(high)));
    if high - low < 48 {
        return [Color::Black, Color::DarkGray, Color::DarkGray, Color::Gray, Color::White][usize::from(high / 52)];
    }
    let bits = parts.iter().rev().fold(0, |bits, &part| bits * 2 + usize::from(part >= low.midpoint(high)));
    SIXTEEN[bits].0
}

fn plain(symbol: char) -> char {
    match symbol {
        '─' | '╌' | '–' => '-',
        '━' => '=',
        '│' | '┃' => '|',
        '\u{2500}'..='\u{257f}' => '+',
        '·' => '.',
        '▪' => '=',
        '⣀' | '⡀' => '.',
        '\u{2800}'..='\u{28ff}' => ':',
        '░' => ':',
        '\u{2580}'..='\u{259f}' | '■' => '#',
        '□' => 'o',
        '●' | '✓' => '*',
        '▸' | '▶' | '›' | '→' => '>',
        '←' => '<',
        '▲' | '↑' => '^',
        '▼' | '↓' => 'v',
        '×' | '✗' => 'x',
        '…' => '~',
        '°' => ' ',
        _ => '?',
    }
}

impl Fallback {
    pub const FULL: Self = Self { depth: Depth::True, ascii: false };

    /// From `NO_COLOR`, `COLORTERM`, `TERM` and the locale, as `variable` gives them.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name: &str| variable(name).filter(|value| !value.is_empty()).map(|value| value.to_lowercase());
        let term = get("TERM").unwrap_or_default();
        let basic = term == "dumb" || term.starts_with("vt");
        let depth = if get("NO_COLOR").is_some() || basic {
            Depth::None
        } else if get("COLORTERM").is_some_and(|value| value == "truecolor" || value == "24bit") {
            Depth::True
        } else if ["256", "direct", "kitty", "alacritty", "ghostty", "foot"].iter().any(|sign| term.contains(sign)) {
            Depth::Indexed
        } else {
            Depth::Sixteen
        };
        // Containers often set no locale at all, though the terminal in front of them has Unicode.
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(get);
        Self { depth, ascii: basic || locale.is_some_and(|locale| !locale.contains("utf")) }
    }

    fn colour(self, colour: Color) -> Color {
        match (self.depth, colour) {
            (Depth::None, _) => Color::Reset,
            (Depth::Sixteen, Color::Rgb(..) | Color::Indexed(_)) => rgb(colour).map_or(colour, named),
            (Depth::Indexed, Color::Rgb(r, g, b)) => indexed([r, g, b]),
            _ => colour,
        }
    }

    /// `background` is the theme's.
    pub fn apply(self, buffer: &mut Buffer, background: Color) {
        if self == Self::FULL {
            return;
        }
        let plain_background = self.colour(background);
        for cell in &mut buffer.content {
            let (fg, bg) = (self.colour(cell.fg), self.colour(cell.bg));
            // A highlight that would vanish becomes reverse video.
            if bg == plain_background && cell.bg != background && cell.bg != cell.fg {
                cell.modifier |= Modifier::REVERSED;
            }
            (cell.fg, cell.bg) = (fg, bg);
            if self.ascii && !cell.symbol().is_ascii() {
                cell.set_char(cell.symbol().chars().next().map_or('?', plain));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_says_what_the_terminal_has() {
        for (variables, depth, ascii) in [
            ("TERM=xterm-256color COLORTERM=truecolor LANG=en_GB.UTF-8", Depth::True, false),
            ("TERM=tmux-256color NO_COLOR=", Depth::Indexed, false),
            ("TERM=xterm LANG=C.utf8 LC_ALL=C", Depth::Sixteen, true),
            ("TERM=xterm COLORTERM=truecolor NO_COLOR=1", Depth::None, false),
            ("TERM=vt100", Depth::None, true),
        ] {
            let get = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            assert_eq!(Fallback::detect(|name| get(name).map(String::from)), Fallback { depth, ascii }, "{variables}");
        }
    }

    #[test]
    fn a_palette_colour_maps_to_itself_and_a_hue_to_its_name() {
        for index in 16..=255 {
            let parts = rgb(Color::Indexed(index)).unwrap();
            assert_eq!(rgb(indexed(parts)), Some(parts));
        }
        let hues = [[0x2f, 0x9e, 0x5b], [0xc2, 0x7c, 0x0e], [0xe5, 0x53, 0x4b], [0x80, 0x88, 0x93]].map(named);
        assert_eq!(hues, [Color::Green, Color::Yellow, Color::Red, Color::DarkGray]);
    }
}
