#!/bin/sh
grep -cvxFf common.txt words.txt
