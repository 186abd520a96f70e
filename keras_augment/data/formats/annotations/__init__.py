"""Reads sets of images with annotated objects: COCO, YOLO, Pascal VOC and DOTA."""
