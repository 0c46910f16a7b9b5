# @package _global_
title: "Refinement: F-measure of each back end on each video"
layout: f_measures
