"""Plotly charts. Figures are plain JSON, so the slow `plotly` package is never imported."""
