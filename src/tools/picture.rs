//! Makes an image that every provider accepts, or says why it cannot.

use std::io::Cursor;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage,
    codecs::jpeg::JpegEncoder,
};
use parking_lot::Mutex;

use crate::model::Image;

pub const MAX_FILE_BYTES: u64 = 20 << 20;
/// Of pixels, once decoded: a photo of 30 megapixels.
const MAX_DECODED_BYTES: u64 = 96 << 20;
/// Providers scale anything larger down themselves.
const LONGEST_SIDE: u32 = 1568;
const LARGEST_SENT_UNCHANGED: usize = 400 << 10;
const JPEG_QUALITY: u8 = 80;

/// The format comes from the bytes, whatever the file is called.
pub fn format_of(start: &[u8]) -> Option<ImageFormat> {
    image::guess_format(start).ok().filter(ImageFormat::reading_enabled)
}

/// `None` if the bytes are no image at all.
pub fn picture_in(bytes: &[u8]) -> Option<Result<Image>> {
    format_of(bytes).map(|format| prepare(bytes, format))
}

pub fn prepare(bytes: &[u8], format: ImageFormat) -> Result<Image> {
    // One at a time, since each may take much of a small server's memory.
    static DECODING: Mutex<()> = Mutex::new(());
    let _alone = DECODING.lock();

    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    ensure!(decoder.total_bytes() <= MAX_DECODED_BYTES, "the image has too many pixels");
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;

    let encoded = |media_type: &str, bytes: &[u8]| Image {
        media_type: media_type.into(),
        base64: STANDARD.encode(bytes),
    };
    if picture.width().max(picture.height()) > LONGEST_SIDE {
        picture = picture.thumbnail(LONGEST_SIDE, LONGEST_SIDE);
    } else if format == ImageFormat::Png && bytes.len() <= LARGEST_SENT_UNCHANGED {
        // It has checksums, so decoding proves it whole. The others are decoded leniently.
        return Ok(encoded("image/png", bytes));
    }
    picture.apply_orientation(orientation);
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode_image(&on_white(picture))?;
    Ok(encoded("image/jpeg", &jpeg))
}

/// JPEG has no transparency, and black lines on nothing would become black on black.
fn on_white(picture: DynamicImage) -> RgbImage {
    let picture = picture.into_rgba8();
    RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|colour| (colour * alpha / 255 + 255 - alpha) as u8))
    })
}
