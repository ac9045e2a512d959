//! A camera that sends MJPEG over HTTP, on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::recorder::numbered;
use crate::support::studio::Studio;

pub const MULTIPART: &str = "HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n";

/// Calls `serve` with each connection's number and request, one after the other. Returns the address and port.
pub fn camera(mut serve: impl FnMut(usize, &str, &mut TcpStream) -> io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n");
            let _ = serve(number, &request, &mut client);
        }
    });
    address
}

/// Numbered pictures.
pub fn jpegs(studio: &Studio, size: &str, count: u32) -> Vec<Vec<u8>> {
    let all = studio.ffmpeg(&format!("{} -q:v 3 -f mjpeg -", numbered(size, f64::from(count) / 25.0)));
    all.chunk_by(|&a, &b| [a, b] != [0xd9, 0xff]).fold(Vec::new(), |mut pictures: Vec<Vec<u8>>, part| {
        match pictures.last_mut().filter(|_| !part.starts_with(&[0xff, 0xd8])) {
            Some(picture) => picture.extend(part),
            None => pictures.push(part.to_vec()),
        }
        pictures
    })
}

pub fn part(jpeg: &[u8]) -> Vec<u8> {
    let head = format!("--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", jpeg.len());
    [head.as_bytes(), jpeg, b"\r\n"].concat()
}

/// At about 50 a second.
pub fn send(client: &mut TcpStream, parts: impl IntoIterator<Item = Vec<u8>>) -> io::Result<()> {
    client.write_all(MULTIPART.as_bytes())?;
    parts.into_iter().try_for_each(|part| {
        thread::sleep(std::time::Duration::from_millis(20));
        client.write_all(&part)
    })
}
