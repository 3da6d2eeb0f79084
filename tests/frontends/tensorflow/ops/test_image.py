"""tf.image against TensorFlow."""

import numpy as np
from tf_compare import applied, compare, floats, integers, tf

raw, image = tf.raw_ops, tf.image
METHODS = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic"


def test_resizing_from_any_size():
    def function(x):
        outputs = {method: image.resize(x, [5, 12], method) for method in METHODS.split()}
        for method in ("bilinear", "bicubic", "lanczos3"):
            outputs[f"{method}_antialias"] = image.resize(x, [3, 11], method, antialias=True)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
            for corners in (False, True):
                resize = getattr(raw, op)
                outputs[f"{op}_{corners}"] = resize(images=x, size=[4, 13], align_corners=corners)
        pixels = tf.cast(tf.abs(x) * 50, tf.uint8)
        return outputs | {
            "one_row": raw.ResizeBilinear(images=x, size=[1, 2], align_corners=True),
            "doubled": image.resize(pixels, tf.shape(x)[1:3] * 2, "nearest"),
            "from_bytes": image.resize(pixels, [6, 6]),
            "padded": image.resize_with_pad(x, 8, 8),
            "shifted": raw.ScaleAndTranslate(
                images=x, size=[6, 6], scale=[0.7, 1.5], translation=[1.0, -2.0], kernel_type="box"
            ),
        }

    compare(function, {"x": floats(2, 7, 5, 3)}, {"x": floats(1, 16, 21, 3)})


def test_crops_and_warps():
    def function(x, boxes, owners, matrices):
        outputs = {
            "crops": image.crop_and_resize(x, boxes, owners, [3, 4], extrapolation_value=7),
            "nearest": image.crop_and_resize(x, boxes, owners, [1, 5], "nearest"),
            "central": image.central_crop(x, 0.6),
            "box": image.crop_to_bounding_box(x, 1, 2, 3, 2),
            "crop_or_pad": image.resize_with_crop_or_pad(x, 4, 12),
            **applied(image, "flip_left_right rot90 sobel_edges total_variation", x),
        }
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
            for method in ("BILINEAR", "NEAREST"):
                outputs[f"{mode}_{method}"] = raw.ImageProjectiveTransformV3(
                    images=x,
                    transforms=matrices,
                    output_shape=[9, 8],
                    fill_value=3.0,
                    interpolation=method,
                    fill_mode=mode,
                )
        return outputs

    def call(height, width):
        return {
            "x": floats(2, height, width, 2),
            "boxes": floats(height, 4) * 0.4 + 0.5,
            "owners": integers(0, 2, height),
            "matrices": floats(2, 8) * np.array([2, 1, 9, 1, 2, 9, 0.01, 0.01], "float32"),
        }

    model = compare(function, call(5, 6), call(8, 7))
    model.rejects(call(5, 6) | {"owners": np.full(5, 2, "int32")}, "out of range")


def test_colour():
    def function(x):
        conversions = "rgb_to_hsv hsv_to_rgb rgb_to_grayscale rgb_to_yuv rgb_to_yiq"
        return {
            **applied(image, f"{conversions} per_image_standardization", x),
            **applied(image, "adjust_hue adjust_brightness", x, -0.3),
            **applied(image, "adjust_saturation adjust_contrast adjust_gamma", x, 1.7),
            "bytes": image.convert_image_dtype(x, tf.uint8, saturate=True),
        }

    pixels = np.abs(floats(2, 4, 5, 3)) % 1
    pixels[0, 0] = [[0, 0, 0], [1, 1, 1], [0.5, 0.5, 0], [0, 1, 1], [1, 0, 1]]
    assert not compare(function, {"x": pixels}).host_work


def test_non_maximum_suppression():
    def function(boxes, scores):
        first = scores[:, 0]
        return {
            "plain": image.non_max_suppression(boxes, first, 9, 0.2, -0.5),
            "padded": raw.NonMaxSuppressionV4(
                boxes=boxes,
                scores=first,
                max_output_size=20,
                iou_threshold=0.1,
                score_threshold=0.0,
                pad_to_max_output_size=True,
            ),
            "soft": image.non_max_suppression_with_scores(boxes, first, 9, 0.3, 0.1, 0.2),
            "overlaps": image.non_max_suppression_overlaps(
                tf.matmul(boxes, boxes[::-1], transpose_b=True), first, 9, 1.0
            ),
            "by_class": image.combined_non_max_suppression(
                boxes[None, :, None], scores[None], 4, 10, 0.2, 0.3
            ),
        }

    compare(function, *({"boxes": floats(n, 4) / 2 + 0.5, "scores": floats(n, 3)} for n in (30, 4)))
