//! One address as a card: its holders, a graph of its last minutes, and its readings.

use super::bar;
use crate::tui::prelude::*;

/// `highlight` says that the selection of another pane holds the address.
pub fn draw(canvas: &mut Canvas, area: Rect, model: &ViewModel, slot: &Slot, cursor: bool, highlight: bool) {
    let theme = canvas.theme;
    let trouble = (slot.is_lost().then_some(Tone::Bad)).or(slot.alert.map(format::alert_tone));
    let inside =
        canvas.frame(area, if cursor || highlight { Tone::Accent } else { trouble.unwrap_or(Tone::Border) }).padded();
    let top = area.row(0).padded();
    let title = format!("{}{} ", bar::pointer(cursor, highlight).unwrap_or(" "), slot.title());
    let used =
        canvas.put(top, &title, theme.style(if cursor || highlight { Tone::Accent } else { Tone::Strong }).bold());
    if let Some(name) = slot.device.and_then(|device| device.model.as_deref()).filter(|_| top.width > used + 8) {
        canvas
            .right(top.after(used + 1), &[theme.span(Tone::Dim, format!(" {} ", name.trim_start_matches("NVIDIA ")))]);
    }
    bar::draw(canvas, inside.row(0), model, slot, true, None);

    let measured = slot.busy().is_some();
    let busy_tone = if slot.is_idle() { Tone::Warn } else { Tone::Good };
    let tone = if measured { busy_tone } else { Tone::Accent };
    let series = model.history.of(slot).map(|sample| if measured { sample.busy } else { sample.held });
    canvas.graph(inside.band(1, inside.height.saturating_sub(2)), series, theme.style(tone));
    readings(canvas, inside.last_row(), slot, tone);

    let bottom = area.last_row().padded();
    let idle = slot.idle_since.map(|since| model.now.since(since)).filter(|idle| idle.as_secs() >= 10);
    let error = slot.device.and_then(|device| device.lost.as_deref()).or(slot.blocked).map(String::from);
    let warning =
        error.or(idle.map(|idle| format!("idle {}", brief(idle)))).or(slot.alert.map(|kind| kind.name().into()));
    let used = warning.map_or(0, |words| canvas.text(bottom, trouble.unwrap_or(Tone::Warn), &format!(" ! {words} ")));
    let sensors = slot.device.map_or([None, None], |device| {
        [device.temperature.map(|degrees| format!(" {degrees}°C")), device.power.map(|watts| format!(" {watts}W"))]
    });
    let sensors: String = sensors.into_iter().flatten().collect();
    if !sensors.is_empty() && used + width(&sensors) < bottom.width {
        canvas.right(bottom, &[theme.span(Tone::Dim, sensors + " ")]);
    }
}

fn readings(canvas: &mut Canvas, line: Rect, slot: &Slot, tone: Tone) {
    let theme = canvas.theme;
    let Some(busy) = slot.busy() else {
        let held = slot.used.map_or("?".into(), decimal);
        let used = canvas.line(line, &[theme.span(Tone::Strong, held), theme.span(Tone::Dim, " held ")]);
        canvas.right(line.after(used), &[theme.span(Tone::Dim, "busy ?")]);
        return;
    };
    let percent = theme.span(if slot.is_held() || busy > 0 { tone } else { Tone::Dim }, format!("{busy}%"));
    canvas.line(line, &[ratatui::style::Stylize::bold(percent), theme.span(Tone::Dim, " busy")]);
    let known = |size: Option<u64>| size.map_or("?".into(), bytes);
    let total = known(slot.device.and_then(|device| device.memory_total));
    let memory =
        [theme.span(Tone::Text, format!("{:>5}", known(slot.memory()))), theme.span(Tone::Dim, format!("/{total}"))];
    let rest = line.after(10);
    canvas.right(rest, &memory);
    let meter = rest.part(0, rest.width.saturating_sub(spans_width(&memory)));
    if let Some(fraction) = slot.memory_fraction().filter(|_| meter.width >= 8) {
        let used = canvas.text(meter, Tone::Dim, " mem ");
        canvas.meter(meter.after(used), fraction, Tone::Accent);
    }
}
