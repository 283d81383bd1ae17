"""Foreword: a language model that learns while it reads."""

__version__ = "0.1.0"
