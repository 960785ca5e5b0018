//! Image files, from a request to their tiles.

use std::sync::LazyLock;

use serde_json::json;

use super::send;
use crate::model::{letters, vision};
use crate::server::{Server, Setup};
use crate::support::{CHAT, data_url, image_file, showing, with};

pub fn run(input: &[u8]) -> bool {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let setup = Setup::new(letters()).template("<|user|><bos><|bot|>").model(|scripted| {
            (scripted.info.vision, scripted.faulty_shade) = (Some(vision()), None);
        });
        setup.flags(&["--threads", "1", "--max-image-pixels", "300000"]).start()
    });
    let Some((&detail, file)) = input.split_first() else { return false };
    let request = showing(&[data_url(file)], ["low", "high"][usize::from(detail % 2)], "");
    send(&SERVER, CHAT, with(&request, json!({"max_tokens": 1})).to_string().as_bytes()).is_some()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = ["house.png", "stop.jpg", "banner.webp"].map(image_file);
    (0..).zip(files).map(|(detail, file)| [vec![detail], file].concat()).collect()
}
