//! Themes: the built-in ones, the user's own, and the styles that views take from them.

use std::borrow::Cow;
use std::path::Path;

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;
use serde::Deserialize;
use toml::Spanned;

use crate::config::read_text;
use crate::model::Error;
use crate::model::text::joined;
use crate::tui::toml_file::{error_at, parse_toml};

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../themes/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] =
    built_in!("default", "dark", "light", "ember", "high-contrast", "colour-blind", "terminal", "monochrome");

/// What a piece of text means. The theme picks its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Text,
    Strong,
    Dim,
    Border,
    Accent,
    Good,
    Warn,
    Bad,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Theme {
    pub background: Color,
    pub text: Color,
    dim: Color,
    border: Color,
    accent: Color,
    good: Color,
    warn: Color,
    bad: Color,
    selection: Color,
    ink: Color,
    tasks: Vec<Color>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Colour(Color);

impl TryFrom<String> for Colour {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        (text.trim().parse().map(Self))
            .map_err(|_| format!("{text:?} is not a colour; write \"#3d8fe0\", \"blue\", \"208\" or \"reset\""))
    }
}

/// A theme file: a patch on its base.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    base: Option<Spanned<String>>,
    background: Option<Colour>,
    text: Option<Colour>,
    dim: Option<Colour>,
    border: Option<Colour>,
    accent: Option<Colour>,
    good: Option<Colour>,
    warn: Option<Colour>,
    bad: Option<Colour>,
    selection: Option<Colour>,
    ink: Option<Colour>,
    tasks: Option<Spanned<Vec<Colour>>>,
}

impl Theme {
    fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))?;
        Self::default().patched(Path::new(name), text).ok()
    }

    fn patched(self, path: &Path, text: &str) -> Result<Self, Error> {
        let patch: Patch = parse_toml(path, text)?;
        let mut theme = match patch.base {
            None => self,
            Some(base) => Self::built_in(base.get_ref()).ok_or_else(|| {
                let names = joined(BUILT_IN.iter().map(|(name, _)| name), ", ");
                error_at(path, text, base.span().start, format!("the base {:?} is not one of {names}", base.get_ref()))
            })?,
        };
        macro_rules! take {
            ($($field:ident),*) => { $(theme.$field = patch.$field.map_or(theme.$field, |colour| colour.0);)* };
        }
        take!(background, text, dim, border, accent, good, warn, bad, selection, ink);
        if let Some(tasks) = patch.tasks {
            if tasks.get_ref().is_empty() {
                return Err(error_at(path, text, tasks.span().start, "tasks needs at least one colour"));
            }
            theme.tasks = tasks.into_inner().into_iter().map(|colour| colour.0).collect();
        }
        Ok(theme)
    }

    fn colour(&self, tone: Tone) -> Color {
        match tone {
            Tone::Text | Tone::Strong => self.text,
            Tone::Dim => self.dim,
            Tone::Border => self.border,
            Tone::Accent => self.accent,
            Tone::Good => self.good,
            Tone::Warn => self.warn,
            Tone::Bad => self.bad,
        }
    }

    pub fn style(&self, tone: Tone) -> Style {
        let style = Style::new().fg(self.colour(tone));
        if matches!(tone, Tone::Strong | Tone::Bad) { style.bold() } else { style }
    }

    pub fn span<'a>(&self, tone: Tone, text: impl Into<Cow<'a, str>>) -> Span<'a> {
        Span::styled(text, self.style(tone))
    }

    /// The colour of the task with this mark.
    pub fn task_colour(&self, mark: usize) -> Color {
        self.tasks.get(mark % self.tasks.len().max(1)).copied().unwrap_or(self.accent)
    }

    /// Text on a block of colour.
    pub fn on(&self, colour: Color) -> Style {
        match colour {
            Color::Reset => Style::new().fg(self.text).add_modifier(Modifier::REVERSED),
            _ => Style::new().fg(self.ink).bg(colour),
        }
    }

    pub fn badge<'a>(&self, tone: Tone, text: impl Into<Cow<'a, str>>) -> Span<'a> {
        Span::styled(text, self.on(self.colour(tone)).bold())
    }

    /// Laid over what is behind a dialog.
    pub fn faded(&self) -> Style {
        Style::reset().fg(self.dim).bg(self.background).dim()
    }

    /// Laid over the row that the cursor is on.
    pub fn selected(&self) -> Style {
        match self.selection {
            Color::Reset => self.on(self.accent),
            colour => Style::new().bg(colour).bold(),
        }
    }
}

/// Every theme on offer, and the one in use. A broken file keeps its place, and its error is shown
/// when that theme is chosen.
pub struct Themes {
    all: Vec<(String, Result<Theme, Error>)>,
    at: usize,
    pub current: Theme,
}

impl Themes {
    /// The built-in themes and those in `folder`, starting on `chosen`.
    pub fn load(folder: &Path, chosen: &str) -> Result<Self, Error> {
        let read = |&(name, text): &(&str, &str)| (name.to_owned(), Theme::default().patched(Path::new(name), text));
        let mut all: Vec<_> = BUILT_IN.iter().map(read).collect();
        let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")));
        paths.sort();
        for path in paths {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let base = Theme::built_in(&name).or_else(|| Theme::built_in("default")).unwrap_or_default();
            let theme = read_text(&path).and_then(|text| base.patched(&path, &text));
            all.retain(|(known, _)| !known.eq_ignore_ascii_case(&name));
            all.push((name, theme));
        }
        let at = all.iter().position(|(name, _)| name.eq_ignore_ascii_case(chosen.trim())).ok_or_else(|| {
            let names = joined(all.iter().map(|(name, _)| name), ", ");
            Error::refused(format!("no theme is named {chosen:?}; choose {names}, or add one in {}", folder.display()))
        })?;
        Ok(Self { current: all[at].1.clone()?, all, at })
    }

    /// Moves to the next theme and returns its name.
    pub fn switch(&mut self) -> Result<&str, Error> {
        self.at = (self.at + 1) % self.all.len();
        let (name, theme) = &self.all[self.at];
        self.current = theme.clone()?;
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::render::fallback::rgb;

    /// The ratio that WCAG 2 defines.
    fn contrast(one: Color, other: Color) -> f64 {
        let luminance = |colour| {
            let linear = rgb(colour).unwrap().map(|part| f64::from(part) / 255.0);
            let [r, g, b] = linear.map(|v| if v <= 0.04045 { v / 12.92 } else { ((v + 0.055) / 1.055).powf(2.4) });
            0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
        };
        (luminance(one) / luminance(other)).max(luminance(other) / luminance(one))
    }

    fn colours(theme: &Theme) -> Vec<Color> {
        [&[theme.dim, theme.accent, theme.good, theme.warn, theme.bad], &theme.tasks[..]].concat()
    }

    #[test]
    fn every_theme_with_colours_of_its_own_has_enough_contrast() {
        for (name, _) in BUILT_IN.iter().filter(|(name, _)| !["terminal", "monochrome"].contains(name)) {
            let theme = Theme::built_in(name).unwrap();
            let least = if *name == "high-contrast" { 7.0 } else { 4.5 };
            let backgrounds = match theme.background {
                Color::Reset => vec![(Color::Rgb(255, 255, 255), 3.0), (Color::Rgb(30, 30, 30), 4.4)],
                background => vec![(background, least), (theme.selection, 4.0)],
            };
            for colour in colours(&theme).into_iter().chain([theme.text]).filter(|&colour| colour != Color::Reset) {
                for &(background, least) in backgrounds.iter().filter(|(background, _)| *background != Color::Reset) {
                    assert!(contrast(colour, background) >= least, "{name}: {colour} on {background}");
                }
                assert!(contrast(theme.ink, colour) >= least, "{name}: ink on {colour}");
            }
        }
    }

    #[test]
    fn monochrome_has_no_colour_and_terminal_only_the_sixteen() {
        assert!(colours(&Theme::built_in("monochrome").unwrap()).iter().all(|&colour| colour == Color::Reset));
        let named = |colour: &Color| !matches!(colour, Color::Rgb(..) | Color::Indexed(_));
        assert!(colours(&Theme::built_in("terminal").unwrap()).iter().all(named));
    }

    fn with_file(text: &str, chosen: &str) -> Result<Themes, Error> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("mine.toml"), text).unwrap();
        Themes::load(folder.path(), chosen)
    }

    #[test]
    fn a_users_theme_is_a_patch_on_its_base() {
        let mine = with_file("\u{feff}base = \"Light\"\r\n\r\naccent = \"#AA0000\"\r\n", "Mine").unwrap().current;
        assert_eq!(mine, Theme { accent: Color::Rgb(170, 0, 0), ..Theme::built_in("light").unwrap() });
    }

    #[test]
    fn a_broken_theme_names_its_line() {
        for (line, words) in [
            ("accent = \"bleu\"", "not a colour"),
            ("acent = \"red\"", "unknown field"),
            ("tasks = []", "at least one"),
            ("base = \"x\"", "not one of"),
            ("accent = #ff0000", ""),
        ] {
            let error = with_file(&format!("# mine\ngood = \"green\"\n{line}\n"), "mine").err().unwrap().message;
            assert!(error.contains("mine.toml, line 3: ") && error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_broken_theme_stops_nothing_until_it_is_chosen() {
        let mut themes = with_file("oops", "monochrome").unwrap();
        assert!(themes.switch().unwrap_err().message.contains("line 1"));
        assert_eq!(themes.switch(), Ok("default"));
    }
}
