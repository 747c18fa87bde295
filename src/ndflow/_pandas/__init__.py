"""Numeric pandas objects under the transforms. This loads only once one of them meets a transform."""
