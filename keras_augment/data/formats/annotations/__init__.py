"""Reads sets of images with annotated objects: COCO, YOLO and Pascal VOC."""
