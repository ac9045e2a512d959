//! The clock of a file. It holds a track's packets back at a leap, until the other tracks show what the leap means.
//!
//! Each packet waits in its track's `unplaced` queue for that, and then in its `placed` queue until no other track can
//! have an earlier one. So packets leave in the order of their times, however the file interleaves them.

use std::collections::VecDeque;

use super::{LEAP, LONGEST_OVERLAP, SECOND};
use crate::media::{Damage, MICROSECOND, Packet, StreamKind};

/// A step back by no more than this is rounding or jitter.
const JITTER: i64 = SECOND / 10;
/// In a container whose clock may jump, a longer pause is a jump.
const JUMP: i64 = 10 * SECOND;
/// A track that goes on for this long after another has leapt doesn't share that leap.
const MARGIN: i64 = 3 * SECOND;
/// By how much the interleaving of two tracks may vary.
const SLACK: i64 = 3 * SECOND / 2;
/// This many timestamps in a row are no outliers.
const OUTLIER_RUN: usize = 8;
/// The most frames that are decoded after a frame and shown before it.
const MAX_REORDER: usize = 16;
/// However little time they span, no more than this many bytes are held back.
const MOST_BYTES: usize = 128 << 20;
/// Times stay this far from 0 at most, so that their sums can't overflow.
const TIME_LIMIT: i64 = 1 << 58;

#[derive(Default)]
pub struct ProgrammeClock {
    /// Whether a long pause is a jump of the clock, as in MPEG-TS.
    pub may_jump: bool,
    /// How much of one track is held back while another is awaited.
    pub window: i64,
    /// The longest pause that the output can store.
    pub longest_pause: i64,
    /// Where reading begins. No pause that ends before this time is cut.
    pub start: i64,
    /// Each pause that was cut to the longest: when it begins, and how long it was.
    pub cut_pauses: Vec<(i64, i64)>,
    /// What was wrong with the timestamps, and when.
    pub damage: VecDeque<(i64, Damage)>,
    tracks: Vec<Track>,
    /// The shift that the tracks share, and what it was before the latest discontinuity.
    shift: i64,
    former_shift: i64,
    /// How many packets have been read, and how many had been when the video met that discontinuity.
    packets: u64,
    packets_at_discontinuity: u64,
    bytes: usize,
    pub has_ended: bool,
}

#[derive(Default)]
struct Track {
    stream: usize,
    is_video: bool,
    /// Gaps in subtitles mean nothing, so they are never waited for.
    is_sparse: bool,
    unplaced: VecDeque<Entry>,
    placed: VecDeque<(i64, Packet)>,
    /// What is added to its own timestamps.
    shift: i64,
    /// The discontinuities that the others took while it was away, which it takes at its next leap.
    missed_shift: i64,
    /// The latest placed time, and where the latest placed packet ends.
    highest: Option<i64>,
    end: i64,
    /// The last few placed times, in decoding order.
    recent: VecDeque<i64>,
    /// The latest packet's own time and duration.
    newest: Option<i64>,
    duration: i64,
    /// For each of its latest packets, its placed time, and how far its own time was ahead of the other kind of track's.
    leads: VecDeque<(i64, i64)>,
    /// Its first unplaced packet leaps, and is no outlier.
    leap: Option<Leap>,
    /// How long its packets so far last, and the same for every track when its clock last restarted.
    read: i64,
    read_at_restart: Vec<i64>,
    /// It was away from one restart of another track to the next, which came with the packet of this number.
    away_until: Option<u64>,
}

struct Entry {
    packet: Packet,
    /// On the track's own clock.
    time: Option<i64>,
    duration: i64,
    /// The own time that the other kind of track had reached when this was read.
    reference: Option<i64>,
    /// How far the slowest and the fastest track had come when this was read, and how many packets had been read.
    read_at: (i64, i64),
    number: u64,
    /// Its time is far before that of the packet before it.
    restarts: bool,
}

#[derive(Clone, Copy)]
struct Leap {
    /// Where the track ends before the leap, as placed.
    from: i64,
    /// Where it goes on, on its own clock.
    to: i64,
    is_backward: bool,
    /// Another track that gets well beyond this time doesn't share the leap.
    others_at: i64,
}

/// What a track's first unplaced packet turns out to be.
enum Finding {
    InSequence,
    Outlier,
    Leap(Leap),
    NeedsMorePackets,
}

impl ProgrammeClock {
    /// For these streams. `origin` is the time in the file that becomes 0.
    pub fn new(streams: impl IntoIterator<Item = (usize, StreamKind)>, origin: i64) -> Self {
        let shift = -origin.clamp(-TIME_LIMIT, TIME_LIMIT);
        let track = |(stream, kind)| Track {
            stream,
            is_video: kind == StreamKind::Video,
            is_sparse: !matches!(kind, StreamKind::Video | StreamKind::Audio),
            shift,
            ..Track::default()
        };
        Self {
            window: 60 * SECOND,
            longest_pause: i64::MAX,
            tracks: streams.into_iter().map(track).collect(),
            shift,
            former_shift: shift,
            ..Self::default()
        }
    }

    /// Forgets the other streams. It must come before the first packet.
    pub fn keep_only(&mut self, streams: &[usize]) {
        self.tracks.retain(|track| streams.contains(&track.stream));
    }

    /// The latest time that any audio or video has reached.
    pub fn position(&self) -> i64 {
        self.continuous().filter_map(|track| track.highest).max().unwrap_or(self.start)
    }

    /// Takes the file's next packet, unless its stream is not one of the programme's.
    pub fn push(&mut self, packet: Packet) {
        self.push_at(packet.pts.or(packet.dts), packet);
    }

    /// The same for a packet that is taken to be at about so many of its ticks, whatever timestamps it has.
    pub fn push_at(&mut self, ticks: Option<i64>, packet: Packet) {
        let Some(index) = self.tracks.iter().position(|track| track.stream == packet.stream) else { return };
        let is_video = self.tracks[index].is_video;
        let reference = self.continuous().find(|other| other.is_video != is_video).and_then(|other| other.newest);
        let micros = |ticks: i64| packet.micros(ticks).clamp(-TIME_LIMIT, TIME_LIMIT);
        // A packet that is not shown may lie over others, as at each cut of an edit list.
        let time = ticks.filter(|_| !packet.discard).map(micros);
        let slowest = self.continuous().filter_map(|track| track.highest).min().unwrap_or(-TIME_LIMIT);
        let read_at = (slowest, self.position());
        let track = &mut self.tracks[index];
        let step = time.zip(track.newest).map(|(time, newest)| time - newest);
        if packet.duration > 0 {
            track.duration = micros(packet.duration).min(JUMP);
        } else if let Some(step @ 1..=LEAP) = step {
            track.duration = step;
        }
        track.newest = time.or(track.newest);
        self.bytes += cost(&packet);
        let number = self.packets;
        let restarts = step.is_some_and(|step| step < -LEAP) && (packet.keyframe || !is_video) && !track.is_sparse;
        track.read += track.duration;
        track.unplaced.push_back(Entry {
            packet,
            time,
            duration: track.duration,
            reference,
            read_at,
            number,
            restarts,
        });
        if restarts {
            self.note_restart(index);
        }
        self.packets += 1;
        self.settle();
    }

    /// Says that the file has ended.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.settle();
    }

    /// The earliest packet, on the common clock, if no track can have an earlier one or it has waited long enough.
    pub fn pop(&mut self) -> Option<Packet> {
        let heads = self.tracks.iter().enumerate().filter_map(|(index, track)| Some((track.placed.front()?.0, index)));
        let (time, index) = heads.min()?;
        let is_past = |track: &Track| !track.placed.is_empty() || track.highest >= Some(time);
        if !self.continuous().all(is_past) && self.position() - time <= self.window && !self.can_hold_no_more() {
            return None;
        }
        let (_, packet) = self.tracks[index].placed.pop_front()?;
        self.bytes -= cost(&packet);
        Some(packet)
    }

    fn continuous(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(|track| !track.is_sparse)
    }

    fn can_hold_no_more(&self) -> bool {
        self.has_ended || self.bytes > MOST_BYTES
    }

    /// Finds the tracks that had no packets since this one's previous restart, as in a silent clip between two others.
    /// Their next leap looks like that restart, but is this one.
    fn note_restart(&mut self, index: usize) {
        let read = self.tracks.iter().map(|track| track.read).collect();
        let before = std::mem::replace(&mut self.tracks[index].read_at_restart, read);
        let is_long = before.get(index).is_some_and(|before| self.tracks[index].read - before > LEAP);
        for (track, before) in self.tracks.iter_mut().zip(before) {
            if is_long && track.read - before < SECOND && track.highest.is_some() && track.leap.is_none() {
                track.away_until = Some(self.packets);
            }
        }
    }

    /// Whether a track waits while the others take the leaps that it was away for.
    fn is_away(&self, track: &Track) -> bool {
        if track.highest.is_none() {
            return self.begins_after_a_restart(track);
        }
        let is_behind = |other: &Track| other.unplaced.front().is_some_and(|it| Some(it.number) <= track.away_until);
        !self.can_hold_no_more() && self.continuous().any(|it| it.away_until < track.away_until && is_behind(it))
    }

    /// Whether a track's first packet is on a clock that the others have yet to restart on, as where a silent clip is
    /// joined to one with sound. The track has no earlier time to step back from, so only the others can show that.
    fn begins_after_a_restart(&self, track: &Track) -> bool {
        let Some(first @ &Entry { time: Some(time), .. }) = track.unplaced.front() else { return false };
        // A packet that is far behind the restarted clock too is merely stored late.
        let is_on_clock = |other: Option<i64>| other.is_none_or(|other| time + MARGIN >= other);
        self.continuous().any(|other| {
            let Some(pending) = other.unplaced.front().filter(|entry| other.steps_back(entry)) else { return false };
            let mut later = other.unplaced.iter().filter(|entry| entry.number > first.number);
            let is_restart = |entry: &&Entry| entry.restarts || entry.number == pending.number;
            (pending.number < first.number && is_on_clock(first.reference))
                || (first.is_behind() && later.find(is_restart).is_some_and(|restart| is_on_clock(restart.time)))
        })
    }

    /// Whether a track's first packet may be the first of a new clip, whose other tracks are about to restart.
    fn awaits_a_restart(&self, track: &Track) -> bool {
        let first = track.unplaced.front().filter(|first| track.highest.is_none() && first.is_behind());
        let Some(&Entry { time: Some(time), reference: Some(reference), .. }) = first else { return false };
        let other = self.continuous().find(|other| other.is_video != track.is_video);
        let has_gone_on = |track: &Track, from: i64| track.newest >= Some(from + SLACK);
        !has_gone_on(track, time) && !other.is_some_and(|it| has_gone_on(it, reference)) && !self.can_hold_no_more()
    }

    /// Places all that can be placed by now.
    fn settle(&mut self) {
        loop {
            // Where a track begins depends on what those that have begun are doing.
            for has_begun in [true, false] {
                for index in 0..self.tracks.len() {
                    if self.tracks[index].highest.is_some() == has_begun {
                        self.place_up_to_a_leap(index);
                    }
                }
            }
            if !self.judge_leaps() {
                break;
            }
        }
        self.place_sparse_packets();
    }

    fn place_up_to_a_leap(&mut self, index: usize) {
        while let Track { is_sparse: false, leap: None, unplaced, .. } = &self.tracks[index]
            && !unplaced.is_empty()
            && !self.is_away(&self.tracks[index])
            && !self.awaits_a_restart(&self.tracks[index])
        {
            let position = self.position();
            let is_final = self.can_hold_no_more();
            let track = &mut self.tracks[index];
            match track.examine(position, is_final) {
                Finding::InSequence => track.place_next(),
                Finding::NeedsMorePackets => break,
                Finding::Outlier => {
                    self.damage.push_back((track.end, Damage::Outlier { is_video: track.is_video }));
                    track.place_outlier();
                }
                Finding::Leap(_) if track.missed_shift != 0 => track.shift += std::mem::take(&mut track.missed_shift),
                // The others have been there all along.
                Finding::Leap(leap) if !leap.is_backward && track.resumes_on_time(leap, position) => {
                    track.accept_leap();
                }
                Finding::Leap(leap) => track.leap = Some(leap),
            }
        }
    }

    /// Decides what the leaps that are waiting mean, if that can be told. Returns whether it let a track go on.
    fn judge_leaps(&mut self) -> bool {
        let leaps = || self.tracks.iter().enumerate().filter_map(|(index, track)| Some((index, track.leap?)));
        let has_waited = leaps().any(|(index, leap)| self.tracks[index].newest > Some(leap.to + self.window));
        let is_final = has_waited || self.can_hold_no_more();
        let margin = if is_final { MARGIN / 6 } else { MARGIN };
        let is_passed = |leap: &Leap| self.continuous().any(|other| other.highest > Some(leap.others_at + margin));
        let passed = leaps().find(|(_, leap)| is_passed(leap));
        let is_settled = self.continuous().all(|track| track.leap.is_some() || self.is_away(track));
        let is_shared = leaps().count() > 0 && (is_final || is_settled);
        if let Some((index, leap)) = passed {
            self.take_leap_alone(index, leap);
        } else if is_shared {
            self.take_leap_together();
        }
        passed.is_some() || is_shared
    }

    fn take_leap_alone(&mut self, index: usize, leap: Leap) {
        let track = &mut self.tracks[index];
        let step = leap.to + track.shift - leap.from;
        // A clock that steps changes how far its track is ahead of the others in the file, and a gap doesn't.
        let clock_step = match track.change_of_lead(step) {
            _ if leap.is_backward && step >= -LONGEST_OVERLAP => 0,
            Some(change) if (change - step).abs() < SLACK && (leap.is_backward || change > SLACK) => step,
            Some(change) if leap.is_backward || change > SLACK.max(step / 2) => change.min(step),
            _ => step.min(0),
        };
        if clock_step != 0 {
            self.damage.push_back((leap.from, Damage::ClockStep { stream: track.stream }));
            track.shift_from_leap(leap, -clock_step);
        }
        track.accept_leap();
    }

    fn take_leap_together(&mut self) {
        let leaps = || self.tracks.iter().filter_map(|track| Some((track.leap?, track.leap?.to + track.shift)));
        let resumes = leaps().map(|(_, to)| to).min().expect("a track has leapt");
        let others_end = self.continuous().filter(|track| track.leap.is_none()).map(|track| track.end).max();
        // The shortest hole that the leap leaves in any track. It is negative for a step back.
        let hole = leaps().map(|(leap, to)| to - leap.from).chain(others_end.map(|end| resumes - end)).min();
        let hole = hole.expect("a track has leapt");
        let has_begun = self.continuous().any(|track| track.highest.is_some());
        let mut shift = 0;
        if leaps().any(|(leap, _)| leap.is_backward) || (self.may_jump && has_begun && hole > JUMP) {
            shift = -hole;
        } else if hole > self.longest_pause && resumes > self.start {
            let begins = self.start.max(resumes - hole);
            shift = self.longest_pause.min(resumes - begins) - (resumes - begins);
            self.cut_pauses.extend((shift < 0).then_some((begins, hole)));
        }
        if shift != 0 {
            self.former_shift = self.shift;
            let video = self.tracks.iter().find(|track| track.is_video && track.leap.is_some());
            self.packets_at_discontinuity = video.map_or(self.packets, |video| video.unplaced[0].number);
        }
        self.shift = add_shifts(self.shift, shift);
        let leaping = self.tracks.iter().filter(|track| track.leap.is_some());
        let leapt_at = leaping.map(|track| track.unplaced[0].number).max();
        for track in self.tracks.iter_mut().filter(|track| !track.is_sparse) {
            match track.leap {
                Some(leap) => {
                    let is_on_time = leap.to + track.shift <= resumes + LEAP;
                    track.shift_from_leap(leap, shift);
                    // One that goes on later than the others has a gap or a step of its own too.
                    track.leap = Some(Leap { is_backward: false, others_at: resumes + shift + LEAP / 2, ..leap });
                    if is_on_time {
                        track.accept_leap();
                    }
                }
                None if track.highest.is_none() => {
                    track.shift = add_shifts(track.shift, shift);
                    // What was read before the leap was measured against the former clock.
                    for entry in track.unplaced.iter_mut().take_while(|entry| Some(entry.number) < leapt_at) {
                        entry.reference = None;
                    }
                }
                None => track.missed_shift = add_shifts(track.missed_shift, shift),
            }
        }
    }

    /// A subtitle that is read around a discontinuity belongs to whichever side puts it nearer to the other tracks. One
    /// that is far from them either way waits a while, as it may be the first sign of the next discontinuity.
    fn place_sparse_packets(&mut self) {
        let position = self.position();
        let is_final = self.can_hold_no_more();
        let undecided = self.continuous().filter_map(|track| Some(track.unplaced.front()?.number)).min();
        for track in self.tracks.iter_mut().filter(|track| track.is_sparse) {
            while let Some(&Entry { time, read_at: (slowest, read_at), number, .. }) = track.unplaced.front()
                && undecided.is_none_or(|undecided| number < undecided)
            {
                let distance = |shift: i64, latest: i64| {
                    time.map_or(0, |time| (slowest - time - shift).max(time + shift - latest).max(0))
                };
                let before = distance(self.former_shift, read_at + SECOND);
                let after = distance(self.shift, position + SECOND);
                let is_former = number < self.packets_at_discontinuity && before <= after;
                track.shift = if is_former { self.former_shift } else { self.shift };
                if !is_former && after > SECOND && position < read_at + JUMP && !is_final {
                    break;
                }
                track.place_next();
            }
        }
    }
}

impl Entry {
    /// Whether the other kind of track was well beyond its time when it was read.
    fn is_behind(&self) -> bool {
        self.time.zip(self.reference).is_some_and(|(time, reference)| time < reference - SECOND)
    }
}

impl Track {
    /// `position` is how far the programme has come. With `is_final`, no more packets can be waited for.
    fn examine(&self, position: i64, is_final: bool) -> Finding {
        let first = &self.unplaced[0];
        let Some(time) = first.time else { return Finding::InSequence };
        let before = self.highest.unwrap_or(position) - self.shift;
        let is_backward = self.steps_back(first);
        if !is_backward && time - before <= LEAP {
            return Finding::InSequence;
        }
        let size = (time - before).abs();
        let from = if self.highest.is_some() { self.end } else { position };
        let mut leap = Leap { from, to: time, is_backward, others_at: from.max(position) };
        let mut previous = time;
        let mut after_leap = 1;
        let mut before_leap = 0;
        for entry in self.unplaced.iter().skip(1).take(4 * MAX_REORDER) {
            let Some(next) = entry.time else { continue };
            // A clock that was really set back passes its old time in small steps.
            let has_returned = !is_backward || before_leap > 0 || next - previous >= size / 4 * 3;
            if has_returned && !self.steps_back(entry) && next - before < (size / 2).max(LEAP / 2) {
                before_leap += 1;
                // Until then these may be B-frames, which are shown before a pause and refer to the frame after it.
                if !self.is_video || entry.packet.keyframe || before_leap > MAX_REORDER {
                    return Finding::Outlier;
                }
                leap.from = leap.from.max(next + self.shift + entry.duration);
            } else {
                after_leap += 1;
                if !is_backward && next < before {
                    return Finding::Leap(leap);
                }
                leap.to = leap.to.min(next).max(time - LEAP);
            }
            if after_leap >= OUTLIER_RUN {
                return Finding::Leap(leap);
            }
            previous = next;
        }
        if is_final || self.unplaced.len() > 4 * MAX_REORDER { Finding::Leap(leap) } else { Finding::NeedsMorePackets }
    }

    /// A keyframe is shown after all that is decoded before it. Any other frame may come before the last few.
    fn steps_back(&self, entry: &Entry) -> bool {
        let (Some(time), Some(highest)) = (entry.time, self.highest) else { return false };
        let earliest = if !self.is_video || (entry.packet.keyframe && entry.packet.pts.is_some()) {
            highest
        } else {
            let unseen = (MAX_REORDER - self.recent.len()) as i64;
            self.recent.iter().copied().min().unwrap_or(highest) - unseen * entry.duration
        };
        time + self.shift < earliest - JITTER
    }

    fn place_next(&mut self) {
        let Some(Entry { mut packet, time, duration, reference, .. }) = self.unplaced.pop_front() else { return };
        packet.shift(self.shift);
        if let Some(own) = time {
            let time = (own + self.shift).clamp(-TIME_LIMIT, TIME_LIMIT);
            self.highest = self.highest.max(Some(time));
            self.end = self.end.max(time + duration);
            self.leads.extend(reference.map(|reference| (time, own - reference)));
            let is_stale = |&(then, _): &(i64, i64)| then < time - SLACK;
            while self.leads.len() > 64 * MAX_REORDER || self.leads.front().is_some_and(is_stale) {
                self.leads.pop_front();
            }
            self.recent.truncate(MAX_REORDER - 1);
            self.recent.push_front(time);
        }
        let time = time.and(self.recent.front().copied()).or(self.highest);
        self.placed.push_back((time.unwrap_or(0), packet));
    }

    /// Audio follows the packet before it. Only the decoder knows which frame a picture follows, so it is left to that.
    fn place_outlier(&mut self) {
        let entry = &mut self.unplaced[0];
        entry.reference = None;
        entry.time = (!self.is_video).then_some(self.end - self.shift);
        entry.packet.pts = entry.time.map(|time| MICROSECOND.rescale(time, entry.packet.time_base));
        entry.packet.dts = entry.packet.pts;
        self.place_next();
    }

    /// Shifts all that is shown after the leap.
    fn shift_from_leap(&mut self, leap: Leap, shift: i64) {
        if !leap.is_backward {
            let is_earlier = |entry: &&mut Entry| entry.time.is_some_and(|time| time + self.shift < leap.from);
            let until_keyframe = self.unplaced.iter_mut().skip(1).take_while(|entry| !entry.packet.keyframe);
            for entry in until_keyframe.take(2 * MAX_REORDER).filter(is_earlier) {
                entry.time = entry.time.map(|time| time - shift);
                entry.packet.shift(-shift);
            }
        }
        self.shift = add_shifts(self.shift, shift);
    }

    /// Lets the first unplaced packet through, at the time that it has by now.
    fn accept_leap(&mut self) {
        let time = self.unplaced[0].time.map(|time| time + self.shift);
        if time < self.highest {
            self.recent.clear();
            self.highest = time;
        }
        self.leap = None;
        self.leads.clear();
        self.place_next();
    }

    /// The largest of late, as a demuxer gives a track's last packets before a gap only with the first one after it.
    fn usual_lead(&self) -> Option<i64> {
        self.leads.iter().map(|&(_, lead)| lead).max()
    }

    /// Whether the other tracks have reached the end of its leap, and it is stored beside them as it was before.
    fn resumes_on_time(&self, leap: Leap, position: i64) -> bool {
        let lead = self.unplaced[0].reference.map(|reference| leap.to - reference);
        leap.to + self.shift <= position + SECOND
            && lead.zip(self.usual_lead()).is_none_or(|(now, before)| now < before + SLACK)
    }

    /// By how much more it leads the other tracks since its leap of `step`, if it has kept pace with them since.
    fn change_of_lead(&self, step: i64) -> Option<i64> {
        let times = |entry: &Entry| entry.time.zip(entry.reference);
        let (middle, middle_reference) = times(&self.unplaced[self.unplaced.len() / 2])?;
        let (last, last_reference) = times(self.unplaced.back()?)?;
        let progress = last_reference - middle_reference;
        let keeps_pace = progress > JITTER && (last - middle - progress).abs() < SLACK;
        // A track that is stored from the start, but begins minutes after the others, has a clock of its own.
        let former_lead = self.usual_lead().or((step > 6 * JUMP).then_some(0))?;
        keeps_pace.then_some(last - last_reference - former_lead)
    }
}

fn add_shifts(one: i64, other: i64) -> i64 {
    (one + other).clamp(-2 * TIME_LIMIT, 2 * TIME_LIMIT)
}

/// The memory that holding a packet takes.
fn cost(packet: &Packet) -> usize {
    packet.data().len() + 4 * size_of::<Entry>()
}
