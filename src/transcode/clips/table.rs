//! Reads the rows of a list of clips from a CSV file, as spreadsheets save it and as people type it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

use super::times::{Notation, is_time};
use crate::config::Span;
use crate::error::{Error, Result};

const COLUMNS: [&str; 4] = ["input", "start", "end", "output"];
/// With no final s.
const OTHER_UNITS: [&str; 9] = ["frame", "sample", "m", "msec", "milli", "millisecond", "min", "minute", "hour"];
const DELIMITERS: [u8; 4] = *b",;\t|";
const LARGEST_FILE: u64 = 16 << 20;
/// How many rows at the top are looked at, to find the header and the delimiter.
const TOP_ROWS: usize = 50;

/// Even a row that is bad says which files it names.
#[derive(Debug, PartialEq)]
pub struct Row {
    pub line: usize,
    pub input: String,
    pub output: String,
    /// Or what is wrong with the row.
    pub span: Result<Span, String>,
}

pub fn read(path: &Path) -> Result<Vec<Row>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| Error::input(path, cause.to_string()))? as u64 > LARGEST_FILE {
        return Err(Error::input(path, format!("a list of clips may have {} MiB at most", LARGEST_FILE >> 20)));
    }
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Error::input(path, "it is a workbook (save it as CSV)"));
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes, true);
    let (text, ..) = detector.guess(None, Utf8Detection::Allow).decode(&bytes);
    parse(&text).map_err(|problem| Error::input(path, problem))
}

fn parse(text: &str) -> Result<Vec<Row>, String> {
    let text =
        text.trim_end_matches(['\0', '\u{1a}']).replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    let layout = Layout::find(&text).ok_or("it has no header that names the columns input, start, end and output")?;
    let mut notation = Notation::new(layout.delimiter);
    if let Some(heading) = &layout.other_unit {
        return Err(format!("its column `{heading}` has a unit that is not read (give seconds, or times like 1:30.5)"));
    }
    for record in Records::new(&text, layout.delimiter) {
        layout.places[1..3].iter().filter_map(|&place| record.cells.get(place)).for_each(|cell| notation.learn(cell));
    }
    let mut records = Records::new(&text, layout.delimiter);
    let mut rows = Vec::new();
    while let Some(record) = records.next() {
        let cells = layout.places.map(|place| record.cells.get(place).map(String::as_str));
        // A file's name may begin with the same sign.
        let is_clip = match cells {
            [_, Some(""), Some(""), Some(output)] => !output.is_empty(),
            [_, start, end, _] => [start, end].into_iter().flatten().any(is_time),
        };
        let is_remark = record.cells[0].starts_with('#') && !is_clip;
        if record.line <= layout.header_line || is_remark || record.header().is_some() {
            continue;
        }
        let is_open = records.is_quote_open(&record) || cells.iter().flatten().any(|cell| cell.contains('\n'));
        let span = match cells {
            _ if is_open => Err("a quote is not closed".into()),
            _ if record.cells.iter().skip(layout.width).any(|cell| !cell.is_empty()) => {
                Err(format!("it has more than {} cells (put quotes around one that has the delimiter)", layout.width))
            }
            [Some(""), ..] => Err("it names no input".into()),
            [.., Some("")] => Err("it names no output".into()),
            [Some(_), Some(start), Some(end), Some(_)] => notation.span(start, end),
            _ => Err("it lacks a cell for one of input, start, end and output".into()),
        };
        let [input, .., output] =
            cells.map(|cell| cell.and_then(|it| it.lines().next()).unwrap_or_default().to_owned());
        rows.push(Row { line: record.line, input, output, span });
        if is_open {
            records.go_on_after_first_line_of(&record);
        }
    }
    if rows.is_empty() { Err("it lists no clips".into()) } else { Ok(rows) }
}

/// Where a file has its cells.
struct Layout {
    delimiter: u8,
    /// Those of [`COLUMNS`].
    places: [usize; 4],
    /// How many cells a row may have.
    width: usize,
    /// It is 0 if there is no header.
    header_line: usize,
    /// The heading of the starts or the ends, if it says that they are not in seconds.
    other_unit: Option<String>,
}

impl Layout {
    fn find(text: &str) -> Option<Self> {
        let top = |delimiter| Records::new(text, delimiter).take(TOP_ROWS);
        let by_header = |delimiter| {
            top(delimiter).find_map(|record| {
                let places = record.header()?;
                let other_unit = places[1..3].iter().map(|&place| &record.cells[place]).find(|it| names_other_unit(it));
                let other_unit = other_unit.cloned();
                Some(Self { delimiter, places, width: record.cells.len(), header_line: record.line, other_unit })
            })
        };
        // Another header may have other columns, such as a length where the end would be.
        let by_times = |delimiter| {
            let record = top(delimiter).find(|record| record.cells.len() >= COLUMNS.len())?;
            let has_time = record.cells[1..3].iter().any(|cell| cell.is_empty() || is_time(cell));
            has_time.then_some(Self {
                delimiter,
                places: [0, 1, 2, 3],
                width: COLUMNS.len(),
                header_line: 0,
                other_unit: None,
            })
        };
        // A comma comes last, as it may be within the times too.
        DELIMITERS.into_iter().find_map(by_header).or_else(|| DELIMITERS.into_iter().rev().find_map(by_times))
    }
}

/// `Start (frames)` does. `Start (min:sec)` only shows a notation.
fn names_other_unit(heading: &str) -> bool {
    let heading = heading.to_lowercase();
    let mut words = heading.split(|letter: char| !letter.is_alphanumeric());
    !heading.contains(':') && words.any(|word| OTHER_UNITS.contains(&word.strip_suffix('s').unwrap_or(word)))
}

/// A row of the file that is not empty.
struct Record {
    line: usize,
    /// Where it begins in the text.
    offset: usize,
    cells: Vec<String>,
}

impl Record {
    /// The places of the columns, if it names them all. A name may go on, as in `Start time` or `End (s)`.
    fn header(&self) -> Option<[usize; 4]> {
        let first_word = |cell: &str| {
            cell.split(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty()).map(str::to_lowercase)
        };
        let place = |name: &str| {
            let exact = self.cells.iter().position(|cell| cell.eq_ignore_ascii_case(name));
            exact.or_else(|| self.cells.iter().position(|cell| first_word(cell).as_deref() == Some(name)))
        };
        Some([place(COLUMNS[0])?, place(COLUMNS[1])?, place(COLUMNS[2])?, place(COLUMNS[3])?])
    }
}

struct Records<'a> {
    text: &'a str,
    delimiter: u8,
    reader: csv::Reader<&'a [u8]>,
    /// Where in the text the reader began.
    origin: usize,
    /// The line and the offset of the latest record.
    line: usize,
    offset: usize,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, delimiter: u8) -> Self {
        Self { text, delimiter, reader: Self::reader(text, delimiter), origin: 0, line: 1, offset: 0 }
    }

    fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
    }

    fn reached(&self) -> usize {
        self.origin + self.reader.position().byte() as usize
    }

    /// Whether the latest record has run on over other lines for want of a quote.
    fn is_quote_open(&self, record: &Record) -> bool {
        let text = self.text[record.offset..self.reached()].trim_end();
        text.contains('\n') && !text.matches('"').count().is_multiple_of(2)
    }

    fn go_on_after_first_line_of(&mut self, record: &Record) {
        self.origin = self.text[record.offset..].find('\n').map_or(self.text.len(), |end| record.offset + end);
        self.reader = Self::reader(&self.text[self.origin..], self.delimiter);
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        let mut record = csv::StringRecord::new();
        loop {
            let offset = self.text.len() - self.text[self.reached()..].trim_start_matches('\n').len();
            self.reader.read_record(&mut record).ok().filter(|&is_read| is_read)?;
            self.line += self.text[std::mem::replace(&mut self.offset, offset)..offset].matches('\n').count();
            let cells: Vec<_> = record.iter().map(|cell| bare(cell).to_owned()).collect();
            if cells.iter().any(|cell| !cell.is_empty()) {
                return Some(Record { line: self.line, offset, cells });
            }
        }
    }
}

/// Without the spaces around it, and the quotes that a space before them has kept from being taken for such.
fn bare(cell: &str) -> &str {
    let trimmed = cell.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    let unquoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(trimmed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row as `line input start..end output`, in milliseconds, or with its problem.
    fn rows(bytes: &[u8]) -> Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let describe = |Row { line, input, output, span }| match span {
            Ok(Span { start, end }) => format!("{line} {input} {}..{} {output}", start / 1000, end.unwrap_or(0) / 1000),
            Err(problem) => format!("{line} {problem}"),
        };
        Ok(read(file.path())?.into_iter().map(describe).collect())
    }

    #[test]
    fn a_list_is_the_same_however_it_was_saved() {
        let clean = "input,start,end,output\ncafé.mp4,1.5,90,\"a, b.mp4\"\n";
        let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (line, bytes) in [
            (2, clean.as_bytes()),
            (2, &utf16),
            (2, &encoding_rs::WINDOWS_1252.encode(clean).0),
            (2, "\u{feff}Input;Start;End;Output\r\ncafé.mp4;1,5;1:30;a, b.mp4\r\n;;;\r\n".as_bytes()),
            (1, "café.mp4\t0:00:01,500\t12:01:30 AM\ta, b.mp4".as_bytes()),
            (
                5,
                "sep=;\rMy clips\r\rOutput file;End (s);Notes;Start;Input\ra, b.mp4;90;\"x\ry\";1.5;café.mp4"
                    .as_bytes(),
            ),
            (4, "input, start, end, output,\n\n# first\n café.mp4 , \"1.5\", 90 s,\"a, b.mp4\",\n".as_bytes()),
        ] {
            assert_eq!(rows(bytes).unwrap(), [format!("{line} café.mp4 1500..90000 a, b.mp4")], "{bytes:?}");
        }
    }

    #[test]
    fn a_bad_row_has_its_line_and_takes_no_other_with_it() {
        let text = "input,start,end,output\r\n\r\na,soon,2,b\r\na,2,1,b\r\na,1\r\na,\"1,234\",2000,b\r\na,1,5,2,5,b\r\n\
                    a,1,2,\"b\r\n,1,2,b\r\na,,,b\r\n";
        let rows = rows(text.as_bytes()).unwrap();
        let wanted = [
            "3 its start `soon` is no time",
            "4 its end `1` is not after",
            "5 it lacks a cell",
            "6 its start `1,234` may have",
            "7 it has more than 4 cells",
            "8 a quote is not closed",
            "9 it names no input",
            "10 a 0..0 b",
        ];
        assert!(
            rows.len() == wanted.len() && rows.iter().zip(wanted).all(|(row, it)| row.starts_with(it)),
            "{rows:#?}"
        );
    }

    #[test]
    fn the_other_times_tell_thousands_from_a_fraction() {
        for text in ["a,\"1,200.5\",\"1,202\",b", "a;1.200,5;1.202;b", "a;1\u{202f}200,5;1 202;b"] {
            assert_eq!(rows(text.as_bytes()).unwrap(), ["1 a 1200500..1202000 b"], "{text}");
        }
        for text in ["a,0.5,1.202,b", "a;0.5;1.202;b", "a;0,5;1,202;b", "a\t0,5\t1,202\tb"] {
            assert_eq!(rows(text.as_bytes()).unwrap(), ["1 a 500..1202 b"], "{text}");
        }
        for text in ["a;0,5;1.202;b", "a;0.5;1,202;b", "a\t0\t1,202\tb"] {
            assert!(rows(text.as_bytes()).unwrap()[0].contains("may have a fraction or thousands"), "{text}");
        }
    }

    #[test]
    fn a_name_may_begin_as_a_remark_does() {
        let text =
            "input,start,end,output\n# these, too, are, remarks\n# so is this,,,\n#1.mp4,,2,a\n#2.mp4,,,b\n#3,x,2,c";
        let rows = rows(text.as_bytes()).unwrap();
        assert_eq!(rows[..2], ["4 #1.mp4 0..2000 a", "5 #2.mp4 0..0 b"]);
        assert!(rows.len() == 3 && rows[2].starts_with("6 its start `x`"), "{rows:?}");
    }

    #[test]
    fn another_unit_is_not_taken_for_seconds() {
        let with = |heading: &str| rows(format!("input,{heading},end,output\na,1,2,b").as_bytes());
        assert!(["start frame", "Start (ms)", "start_minutes"].into_iter().all(|heading| with(heading).is_err()));
        assert!(["start (s)", "start time", "Start (min:sec)"].into_iter().all(|heading| with(heading).is_ok()));
    }

    #[test]
    fn other_columns_are_not_guessed_at() {
        for text in ["input,start,duration,output\na,1,2,b\n", "", "PK\x03\x04", "input,start,end,output\n"] {
            assert!(rows(text.as_bytes()).is_err(), "{text}");
        }
    }
}
