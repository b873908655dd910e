use std::io::Cursor;

use image::{GenericImageView, ImageFormat, Rgba, RgbaImage};
use parlor_testkit::model::{Api, Block, Step};
use serde_json::json;

use crate::world::*;

/// Noise, which does not compress.
fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let noise =
        RgbaImage::from_fn(width, height, |_, _| Rgba([random.u8(..), random.u8(..), 0, 255]));
    let mut bytes = Cursor::new(Vec::new());
    image::DynamicImage::from(noise).to_rgb8().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

async fn show(world: &World, bytes: &[u8]) -> String {
    world.parlor.write("workspace/picture.txt", bytes);
    world
        .ask(
            ALICE,
            &world.scripted([
                Step::call("file_reader", json!({"path": "picture.txt"})).and_run("true")
            ]),
        )
        .await
}

#[tokio::test]
async fn an_image_reaches_the_model_as_the_type_that_its_bytes_have() {
    for api in Api::ALL {
        let world = World::with(Setup { api, ..USUAL }).await;
        let png = picture(40, 30, ImageFormat::Png);
        assert_eq!(show(&world, &png).await, "done");
        assert_eq!(
            world.model.last_request().images(),
            [&Block::Image { media_type: "image/png".into(), bytes: png }]
        );
        for format in [ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif] {
            show(&world, &picture(40, 30, format)).await;
            assert!(
                matches!(world.model.last_request().blocks.last(), Some(Block::Image { .. })),
                "{format:?}"
            );
        }
    }
}

/// The fake refuses an image that is over 5 MB or not whole.
#[tokio::test]
async fn a_large_image_is_shrunk_and_a_broken_one_does_no_harm() {
    let world = World::usual().await;
    let large = picture(4000, 700, ImageFormat::Png);
    assert!(large.len() > 6_000_000);
    assert_eq!(show(&world, &large).await, "done");
    let request = world.model.last_request();
    let [Block::Image { bytes, .. }] = request.images()[..] else { panic!("no image") };
    assert_eq!(image::load_from_memory(bytes).unwrap().dimensions(), (1568, 274));

    let jpeg = picture(200, 200, ImageFormat::Jpeg);
    assert_eq!(show(&world, &jpeg[..jpeg.len() / 2]).await, "done");
    let mut vast = picture(1, 1, ImageFormat::Gif);
    vast[6..10].fill(0xff);
    for broken in [&jpeg[..50], &large[..5000], &vast] {
        assert_eq!(show(&world, broken).await, "done");
        assert_has(world.model.last_request().results()[0], "Cannot read");
    }
    assert_eq!(world.ask(ALICE, "hello").await, "re: hello");
}

#[tokio::test]
async fn a_text_only_model_answers_without_the_image_and_the_person_is_told() {
    for (model, refusal) in [
        ("images = false", None),
        ("", Some((400, "unknown variant"))),
        ("", Some((500, "image input is not supported"))),
    ] {
        let world = World::with(Setup { api: Api::Chat, model, ..USUAL }).await;
        if let Some((status, message)) = refusal {
            world
                .model
                .whenever(|request| !request.images().is_empty(), Step::status(status, message));
        }
        assert_has(
            &show(&world, &picture(40, 30, ImageFormat::Png)).await,
            "done\n\nThis model could not be shown an image",
        );
        assert_has(world.model.last_request().results()[0], "cannot be shown");
        assert_eq!(world.ask(ALICE, "hello").await, "re: hello");
        let with_images =
            world.model.requests().iter().filter(|request| !request.images().is_empty()).count();
        assert_eq!(with_images, usize::from(refusal.is_some()));
    }
}

pub fn small_png() -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(9, 9).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}
